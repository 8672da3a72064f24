#pragma once

#include <cstdint>
#include <vector>

#include "tensor/device.hpp"

namespace cleave::cache {

/// One kind of state that a layer keeps for each sequence.
struct CacheTensorSpec {
  int cols = 0;
  int tokens_per_entry = 0;  // for a stream in the pages
  int state_rows = 0;        // for one in the state slot
  bool needs_float32 = false;

  bool is_paged() const { return tokens_per_entry > 0; }
  DType dtype(DType cache_dtype) const { return needs_float32 ? DType::float32 : cache_dtype; }
  /// In one page, or in one state slot.
  int block_rows(int page_tokens) const { return is_paged() ? page_tokens / tokens_per_entry : state_rows; }
};

struct LayerState {
  // Of keys and values, whose layout is the Device's.
  int kv_heads = 0;
  int head_dim = 0;
  std::vector<CacheTensorSpec> tensors;
};

/// All that a model keeps for a sequence.
struct CacheLayout {
  int page_tokens = kPageTokens;
  std::vector<LayerState> layers;

  // Over all layers.
  std::int64_t page_bytes(const Device& device, DType dtype) const;
  /// On a Device that does not pad keys and values, as a GPU does not.
  std::int64_t unpadded_page_bytes(DType dtype) const;
  std::int64_t state_bytes(DType dtype) const;
};

}  // namespace cleave::cache
