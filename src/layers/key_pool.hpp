#pragma once

#include "layers/indexer.hpp"

// An indexer's key for a pool of tokens: their average, each channel under its own softmax of their gates.
// The tokens of the open pool wait in a ring, so a rejected draft needs no rollback, even in a drafter's
// layer.
namespace cleave::layers {

inline cache::CacheTensorSpec open_pool_ring(const IndexerSpec& indexer, bool has_gates) {
  return {.cols = (has_gates ? 2 : 1) * indexer.head_dim,
          .state_rows = indexer.tokens_per_key,
          .needs_float32 = true,
          .is_ring = true};
}

/// Returns a key for each pool that the tokens close. A row of `fresh` is a token's key, and then its gates
/// if it has any. `gate_bias` has a row for each place in a pool; without gates it must be zero.
Tensor pool_keys(const AttentionInput& in, Tensor fresh, const CacheTensor& ring, Tensor gate_bias);

}  // namespace cleave::layers
