#include "cache/kv_cache.hpp"

#include <algorithm>

namespace cleave::cache {

void LayerCache::copy_state(Device& device, int from, int to) const {
  for (const CacheTensor& tensor : tensors) {
    if (tensor.tokens_per_entry == 0) device.copy(tensor.block(from), tensor.block(to));
  }
}

KvCache::KvCache(Device& device, const CacheLayout& layout, DType dtype, int pages, int state_slots) {
  const auto allocate = [&](bool is_state, std::int64_t block_bytes) {
    allocations_.push_back(
        {device.allocate(block_bytes * (is_state ? state_slots : pages)), is_state, block_bytes});
    return allocations_.back().memory.get();
  };
  for (const LayerState& state : layout.layers) {
    const KvShape shape{state.kv_heads, state.head_dim, dtype};
    LayerCache& layer = layers_.emplace_back();
    layer.keys_and_values = {allocate(/*is_state=*/false, device.page_bytes(shape)), shape};
    for (const CacheTensorSpec& spec : state.tensors) {
      const int block_rows = spec.block_rows(layout.page_tokens);
      Tensor rows = Tensor::contiguous(nullptr, spec.dtype(dtype),
                                       block_rows * (spec.is_paged() ? pages : state_slots), spec.cols);
      rows.data = allocate(!spec.is_paged(), block_rows * rows.stride_bytes);
      layer.tensors.push_back({rows, block_rows, spec.tokens_per_entry});
    }
  }
}

void KvCache::copy_state(Device& device, int from, int to) const {
  for (const LayerCache& layer : layers_) layer.copy_state(device, from, to);
}

std::vector<DeviceBytes> KvCache::regions(Block block, std::int64_t offset, std::int64_t bytes) const {
  std::vector<DeviceBytes> regions;
  for (const auto& [memory, is_state, block_bytes] : allocations_) {
    if (is_state != block.is_state) continue;
    const std::int64_t first = std::clamp<std::int64_t>(offset, 0, block_bytes);
    const std::int64_t end = std::clamp<std::int64_t>(offset + bytes, 0, block_bytes);
    if (first < end) regions.emplace_back(memory.get() + block.index * block_bytes + first, end - first);
    offset -= block_bytes;
  }
  return regions;
}

}  // namespace cleave::cache
