#pragma once

#include <cstdint>
#include <vector>

#include "tensor/device.hpp"

namespace cleave::cache {

/// One tensor that a layer caches: paged if it grows with the sequence, and otherwise recurrent state.
struct CacheTensorSpec {
  int cols = 0;
  int tokens_per_entry = 0;  // if it is paged
  int state_rows = 0;        // if it is recurrent
  bool needs_float32 = false;
  bool is_ring = false;  // it holds the latest tokens by position, and gets a spare row for each draft token

  bool is_paged() const { return tokens_per_entry > 0; }
  DType dtype(DType cache_dtype) const { return needs_float32 ? DType::float32 : cache_dtype; }
  /// In one page, or in one state slot.
  int block_rows(int page_tokens) const { return is_paged() ? page_tokens / tokens_per_entry : state_rows; }
};

struct LayerState {
  // GQA's keys and values, which the Device lays out. Both are 0 for other attention.
  int kv_heads = 0;
  int head_dim = 0;
  std::vector<CacheTensorSpec> tensors;
};

/// All that a model caches for a sequence.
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
