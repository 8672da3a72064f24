#pragma once

#include <vector>

#include "cache/cache_layout.hpp"

namespace cleave {

struct LayerCache {
  PagedKv keys_and_values;      // with no sequences
  std::vector<Stream> streams;  // in the order of the LayerState
  std::vector<Stream> tails;    // those of them that are in the tail

  void copy_tail(Device& device, int from, int to) const;
};

/// The memory behind the pages and the tails. A number means the same place in every layer.
class KvCache {
 public:
  KvCache(Device& device, const CacheLayout& layout, DType dtype, int pages, int tails);

  const LayerCache& layer(int index) const { return layers_[index]; }
  void copy_tail(Device& device, int from, int to) const;

 private:
  std::vector<Buffer> memory_;
  std::vector<LayerCache> layers_;
};

}  // namespace cleave
