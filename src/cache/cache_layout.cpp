#include "cache/cache_layout.hpp"

namespace cleave {

std::int64_t CacheLayout::page_bytes(const Device& device, DType dtype) const {
  std::int64_t bytes = 0;
  for (const LayerState& layer : layers) {
    bytes += device.page_bytes({layer.kv_heads, layer.head_dim, dtype});
    for (const StreamSpec& stream : layer.streams) {
      if (!stream.is_paged()) continue;
      bytes += page_tokens / stream.tokens_per_entry * row_bytes(stream.dtype(dtype), stream.cols);
    }
  }
  return bytes;
}

std::int64_t CacheLayout::tail_bytes(DType dtype) const {
  std::int64_t bytes = 0;
  for (const LayerState& layer : layers) {
    for (const StreamSpec& stream : layer.streams) {
      bytes += stream.tail_rows * row_bytes(stream.dtype(dtype), stream.cols);
    }
  }
  return bytes;
}

}  // namespace cleave
