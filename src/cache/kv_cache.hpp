#pragma once

#include <vector>

#include "cache/cache_layout.hpp"

namespace cleave::cache {

struct LayerCache {
  PagedKv keys_and_values;           // with no sequences
  std::vector<CacheTensor> tensors;  // in the order of the LayerState

  /// Copies the recurrent state from one state slot to another.
  void copy_state(Device& device, int from, int to) const;
};

/// A page or a state slot, over all layers.
struct Block {
  bool is_state = false;
  int index = 0;
};

/// The memory behind the pages and the state slots. A page or slot has the same index in every layer.
class KvCache {
 public:
  KvCache(Device& device, const CacheLayout& layout, DType dtype, int pages, int state_slots);

  const LayerCache& layer(int index) const { return layers_[index]; }
  void copy_state(Device& device, int from, int to) const;
  /// Where so many bytes of a block lie, from `offset` on.
  std::vector<DeviceBytes> regions(Block block, std::int64_t offset, std::int64_t bytes) const;

 private:
  struct Allocation {
    Buffer memory;
    bool is_state = false;
    std::int64_t block_bytes = 0;
  };

  std::vector<Allocation> allocations_;
  std::vector<LayerCache> layers_;
};

}  // namespace cleave::cache
