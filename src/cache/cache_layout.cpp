#include "cache/cache_layout.hpp"

namespace cleave::cache {
namespace {

/// One page of all paged cache tensors, or one state slot of all the others.
std::int64_t tensor_bytes(const CacheLayout& layout, DType dtype, bool paged) {
  std::int64_t bytes = 0;
  for (const LayerState& layer : layout.layers) {
    for (const CacheTensorSpec& tensor : layer.tensors) {
      if (tensor.is_paged() != paged) continue;
      bytes += tensor.block_rows(layout.page_tokens) * row_bytes(tensor.dtype(dtype), tensor.cols);
    }
  }
  return bytes;
}

}  // namespace

std::int64_t CacheLayout::page_bytes(const Device& device, DType dtype) const {
  std::int64_t bytes = tensor_bytes(*this, dtype, /*paged=*/true);
  for (const LayerState& layer : layers) bytes += device.page_bytes({layer.kv_heads, layer.head_dim, dtype});
  return bytes;
}

std::int64_t CacheLayout::unpadded_page_bytes(DType dtype) const {
  std::int64_t bytes = tensor_bytes(*this, dtype, /*paged=*/true);
  for (const LayerState& layer : layers)
    bytes += kPageTokens * row_bytes(dtype, 2 * layer.kv_heads * layer.head_dim);
  return bytes;
}

std::int64_t CacheLayout::state_bytes(DType dtype) const {
  return tensor_bytes(*this, dtype, /*paged=*/false);
}

}  // namespace cleave::cache
