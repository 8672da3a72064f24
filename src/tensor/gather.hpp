#pragma once

#include <vector>

#include "base/shard.hpp"
#include "tensor/tensor.hpp"

namespace cleave::inline tensor {

/// An all-gather that is due: each tensor-parallel shard has written one part, and needs the others.
struct Gather {
  std::vector<Tensor> parts;    // by shard; any may be empty
  bool reveals_tokens = false;  // by the parts' sizes, which must then stay out of the metrics

  static Gather of_cols(Tensor all, const Cut& cut) {
    Gather gather;
    for (int shard = 0; shard < cut.shards(); ++shard)
      gather.parts.push_back(all.slice_cols(cut.of(shard).first, cut.of(shard).count));
    return gather;
  }

  static Gather of_rows(Tensor all, const Cut& cut, bool reveals_tokens = false) {
    Gather gather{.reveals_tokens = reveals_tokens};
    for (int shard = 0; shard < cut.shards(); ++shard)
      gather.parts.push_back(all.slice_rows(cut.of(shard).first, cut.of(shard).count));
    return gather;
  }
};

}  // namespace cleave::inline tensor
