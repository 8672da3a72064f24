#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/drafts.hpp"
#include "cache/cache_manager.hpp"
#include "layers/replay_log.hpp"
#include "tensor/gather.hpp"
#include "tensor/routing.hpp"
#include "tensor/scratch.hpp"

namespace cleave::layers {

/// Tokens that go through the layers together. It owns all their activations, so the model itself is const.
struct MicroBatch {
  Pass pass = Pass::target;
  std::vector<TokenId> tokens;
  std::vector<SequenceSpan> sequences;
  /// For each span, how many of its last tokens are outputs: those whose last hidden state is wanted.
  std::vector<int> output_counts;
  /// For each span, the tokens just before it, as far back as the model's n-grams reach.
  std::vector<std::vector<TokenId>> histories;
  std::vector<cache::StateSnapshot> snapshots;
  ReplayLog replay_log;

  Scratch angles;           // [tokens, rotary columns]
  Scratch top_k;            // [tokens, k]: an indexer's choice, where later layers share it
  Scratch embedded;         // [tokens, columns]: rows of a table, before they are used
  Scratch residual;         // [tokens, residual streams * hidden]
  Scratch normed;           // [tokens, hidden]: the input of attention, and then of the experts
  Scratch update;           // [tokens, hidden]: their output
  Scratch hc_coefficients;  // from Residual::read, for Residual::write
  Scratch taps;  // [tokens, tapped layers * hidden]: the sums of their residual streams, for DSpark
  std::shared_ptr<const Routes> routes;

  // Under tensor parallelism every shard has all of the above, and gathers these.
  Scratch projected;  // [tokens, columns]: see SharedLinears
  Scratch heads;      // [tokens, columns]: attention's results, and then the shared expert's activations
  Scratch own_routes, route_results;  // see ranks::ShardedExperts
  std::vector<Gather> gathers;        // that the last phase has made due

  int rows() const { return static_cast<int>(tokens.size()); }

  /// Empties the batch. The activations stay, for a drafter's pass to go on from.
  void clear();
  /// Adds consecutive tokens of one sequence.
  void append(std::span<const TokenId> ids, int first_position, const cache::SequenceBlocks& blocks,
              int outputs, std::vector<TokenId> history = {});
  /// The parts of `sequences` that lie in these rows.
  std::vector<SequenceSpan> spans_of(int first_row, int count) const;
  /// The longest context among the rows from `first_row` on.
  int end_position_from(int first_row) const;
  std::vector<SequenceSpan> spans_before_outputs() const;
  /// Drops the other tokens, between Residual::read and attention.
  void keep_only_outputs(Device& device);
  /// Keeps the activations of these rows alone, which ascend.
  void keep_rows(Device& device, const std::vector<int>& kept);
};

/// Consecutive rows of a micro-batch that attend together. Attention runs a block at a time, so its scratch
/// has a bound.
struct RowBlock {
  int first_row = 0;
  int rows = 0;
  std::vector<SequenceSpan> sequences;          // with rows counted from the block's first
  std::vector<cache::StateSnapshot> snapshots;  // due once it has run
};

/// A sequence is also cut where a state snapshot is due.
std::vector<RowBlock> cut_into_blocks(std::span<const SequenceSpan> sequences,
                                      std::span<const cache::StateSnapshot> snapshots, int max_rows);

}  // namespace cleave::layers
