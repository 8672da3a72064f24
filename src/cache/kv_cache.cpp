#include "cache/kv_cache.hpp"

namespace cleave::cache {

void LayerCache::copy_state(Device& device, int from, int to) const {
  for (const CacheTensor& tensor : tensors) {
    if (tensor.tokens_per_entry == 0) device.copy(tensor.block(from), tensor.block(to));
  }
}

KvCache::KvCache(Device& device, const CacheLayout& layout, DType dtype, int pages, int state_slots) {
  const auto allocate = [&](std::int64_t bytes) {
    return memory_.emplace_back(device.allocate(bytes)).get();
  };
  for (const LayerState& state : layout.layers) {
    const KvShape shape{state.kv_heads, state.head_dim, dtype};
    LayerCache& layer = layers_.emplace_back();
    layer.keys_and_values = {allocate(device.page_bytes(shape) * pages), shape};
    for (const CacheTensorSpec& spec : state.tensors) {
      const int block_rows = spec.block_rows(layout.page_tokens);
      Tensor rows = Tensor::contiguous(nullptr, spec.dtype(dtype),
                                       block_rows * (spec.is_paged() ? pages : state_slots), spec.cols);
      rows.data = allocate(rows.rows * rows.stride_bytes);
      layer.tensors.push_back({rows, block_rows, spec.tokens_per_entry});
    }
  }
}

void KvCache::copy_state(Device& device, int from, int to) const {
  for (const LayerCache& layer : layers_) layer.copy_state(device, from, to);
}

}  // namespace cleave::cache
