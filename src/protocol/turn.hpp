#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/step_kind.hpp"
#include "cache/cache_manager.hpp"

namespace cleave::protocol {

/// The scheduler's output for one step.
struct StepPlan {
  /// Consecutive tokens of one sequence, of which the last `outputs` need logits.
  struct Chunk {
    std::vector<TokenId> tokens;
    int first_position = 0;
    int outputs = 0;
    cache::SequenceBlocks blocks;
  };
  std::vector<std::vector<Chunk>> ubatches;
};

/// What a replica's ranks run before its leader looks for more urgent work: a whole decode step, or some rows
/// of a prefill at one layer. The leader broadcasts it, so that all shards take their turns in one order.
struct Turn {
  StepPlan plan;  // of a step that begins with this turn; otherwise empty
  StepKind kind = StepKind::decode;
  bool is_brief = false;  // as streams are waiting
};

std::string encode(const Turn& turn);
/// Throws unless the plan stays within the vocabulary and the cache.
Turn decode_turn(std::string_view message, int vocab_size, const cache::CacheCapacity& cache);

}  // namespace cleave::protocol
