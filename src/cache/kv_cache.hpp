#pragma once

#include <cstdint>

#include "tensor/device.hpp"

namespace cleave {

/// The memory behind the pages. A page number means the same place in every layer.
class KvCache {
 public:
  KvCache(Device& device, KvShape shape, int layers, int pages)
      : shape_(shape),
        layer_bytes_(device.page_bytes(shape) * pages),
        memory_(device.allocate(layer_bytes_ * layers)) {}

  PagedKv view(int layer, std::span<const SequenceSpan> sequences) const {
    return {memory_.get() + layer * layer_bytes_, shape_, sequences};
  }

 private:
  KvShape shape_;
  std::int64_t layer_bytes_;
  Buffer memory_;
};

}  // namespace cleave
