#pragma once

#include <span>

#include "tensor/tensor.hpp"

// Where a sequence's state lies in the cache. What grows with the sequence is in its pages. What has a fixed
// size, and is overwritten as the sequence goes on, is its state slot.
namespace cleave::inline tensor {

/// Consecutive tokens of one sequence, as consecutive rows of a batch.
struct SequenceSpan {
  int first_row = 0;
  int tokens = 0;
  int first_position = 0;
  std::span<const int> pages;  // the whole sequence's
  int state_slot = 0;

  int end_position() const { return first_position + tokens; }
};

/// One kind of state in one layer: a block of rows for each page, or for each state slot.
struct CacheTensor {
  Tensor rows;
  int block_rows = 1;
  int tokens_per_entry = 1;  // where the blocks are pages

  Tensor block(int index) const { return rows.slice_rows(index * block_rows, block_rows); }
  /// An entry exists from its last token on.
  int entries_before(int position) const { return position / tokens_per_entry; }
  Tensor entry(const SequenceSpan& sequence, int index) const {
    return block(sequence.pages[index / block_rows]).slice_rows(index % block_rows, 1);
  }
  /// The row of a token in a sliding window, which is a ring in the state slot.
  Tensor recent(const SequenceSpan& sequence, int position) const {
    return block(sequence.state_slot).slice_rows(position % block_rows, 1);
  }
};

}  // namespace cleave::inline tensor
