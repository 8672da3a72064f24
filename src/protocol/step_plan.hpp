#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cache/cache_manager.hpp"

namespace cleave::protocol {

/// The scheduler's output for one step. A replica's leader broadcasts it to its tensor-parallel followers.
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

std::string encode(const StepPlan& plan);
/// Throws unless the plan stays within the vocabulary and the cache.
StepPlan decode_step_plan(std::string_view message, int vocab_size, const cache::CacheCapacity& cache);

}  // namespace cleave::protocol
