#pragma once

#include <vector>

#include "cache/cache_manager.hpp"
#include "exchange/routes.hpp"
#include "tensor/scratch.hpp"

namespace cleave {

/// A batch on its way through the layers. It owns all that changes, so the model itself is const.
struct Stage {
  std::vector<TokenId> tokens;
  std::vector<SequenceSpan> sequences;
  /// For each span, how many of its last tokens are outputs: those whose logits are wanted.
  std::vector<int> wanted;
  std::vector<Snapshot> snapshots;

  Scratch residual;  // [tokens, streams * hidden]
  Scratch angles;    // [tokens, rotary columns]
  Scratch normed;    // [tokens, hidden]: the input of attention, and then of the experts
  Scratch update;    // [tokens, hidden]: their output
  Scratch stream_coefficients;
  Routes routes;

  int rows() const { return static_cast<int>(tokens.size()); }

  /// Empties the batch, and keeps the memory.
  void clear();
  /// Adds consecutive tokens of one sequence.
  void append(std::span<const TokenId> ids, int first_position, const Lease& lease, int outputs);
  /// The spans of the tokens that are no outputs.
  std::vector<SequenceSpan> context() const;
  /// Drops those tokens. Only the residual and the angles are kept of the others.
  void keep_only_outputs(Device& device);
};

/// Consecutive rows of a stage that attend together.
struct RowBlock {
  int first_row = 0;
  int rows = 0;
  std::vector<SequenceSpan> sequences;  // with rows counted from the block's first
  std::vector<Snapshot> snapshots;      // due once it has run
};

/// Attention runs a block at a time, so its scratch has a bound. A sequence with a snapshot to take is cut
/// there.
std::vector<RowBlock> cut_into_blocks(std::span<const SequenceSpan> sequences,
                                      std::span<const Snapshot> snapshots, int most_rows);

}  // namespace cleave
