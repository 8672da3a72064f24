#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/drafts.hpp"
#include "base/shard.hpp"
#include "cache/cache_manager.hpp"
#include "layers/replay_log.hpp"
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

  // Under tensor parallelism, every shard attends for all tokens, and does the rest only for its own.
  int shard = 0;
  std::vector<int> shard_starts;  // each shard's first row, and then the end

  Scratch angles;     // [tokens, rotary columns]
  Scratch top_k;      // [tokens, k]: an indexer's choice, where later layers share it
  Scratch gathered;   // [tokens, hidden]: `normed` of all shards
  Scratch own_heads;  // [tokens, this shard's columns]: attention's results, before the shards swap them
  // Of this shard's tokens.
  Scratch all_heads;        // [tokens, all columns]: the same, afterwards
  Scratch residual;         // [tokens, residual streams * hidden]
  Scratch normed;           // [tokens, hidden]: the input of attention, and then of the experts
  Scratch update;           // [tokens, hidden]: their output
  Scratch hc_coefficients;  // from Residual::read, for Residual::write
  Scratch taps;  // [tokens, tapped layers * hidden]: the sums of their residual streams, for DSpark
  std::shared_ptr<const Routes> routes;

  int rows() const { return static_cast<int>(tokens.size()); }
  bool is_sharded() const { return shard_starts.size() > 2; }
  int own_rows() const { return shard_starts[shard + 1] - shard_starts[shard]; }
  std::span<const TokenId> own_tokens() const {
    return std::span(tokens).subspan(shard_starts[shard], own_rows());
  }
  Scratch& all_normed() { return is_sharded() ? gathered : normed; }
  /// `all` has a row for each token.
  std::vector<Tensor> cut_by_shard(Tensor all) const;

  /// Empties the batch. The activations stay, for a drafter's pass to go on from.
  void clear();
  /// Adds consecutive tokens of one sequence.
  void append(std::span<const TokenId> ids, int first_position, const cache::SequenceBlocks& blocks,
              int outputs, std::vector<TokenId> history = {});
  /// After the last `append`: gives each shard an equal run of the tokens.
  void assign_to_shards(Shard own);
  /// The parts of `sequences` that lie in these rows.
  std::vector<SequenceSpan> spans_of(int first_row, int count) const;
  /// The longest context among the rows from `first_row` on.
  int end_position_from(int first_row) const;
  std::vector<SequenceSpan> spans_before_outputs() const;
  /// Drops the other tokens, between Residual::read and attention.
  void keep_only_outputs(Device& device);
  /// Keeps the activations of these rows alone, which ascend. They stay with their shards.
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
