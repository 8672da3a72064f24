#pragma once

#include <span>
#include <vector>

#include "cache/state_store.hpp"
#include "tensor/sequence.hpp"

namespace cleave::layers {

/// Consecutive rows of a micro-batch that attend together. Attention runs a block at a time, so its scratch
/// has a bound.
struct RowBlock {
  int first_row = 0;
  int rows = 0;
  std::vector<SequenceSpan> sequences;          // with rows counted from the block's first
  std::vector<cache::StateSnapshot> snapshots;  // due once it has run
};

/// A sequence with a snapshot to take is cut there.
std::vector<RowBlock> cut_into_blocks(std::span<const SequenceSpan> sequences,
                                      std::span<const cache::StateSnapshot> snapshots, int max_rows);

}  // namespace cleave::layers
