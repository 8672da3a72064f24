#pragma once

#include <span>
#include <vector>

#include "cache/cache_manager.hpp"

namespace cleave::ranks {

/// All that a replica's ranks need to run a step. The first of them decides it, and tells the others.
struct StepPlan {
  /// Consecutive tokens of one sequence, of which the last `outputs` need logits.
  struct Piece {
    std::vector<TokenId> tokens;
    int first_position = 0;
    int outputs = 0;
    cache::SequenceBlocks blocks;
  };

  std::vector<std::vector<Piece>> ubatches;
};

std::vector<int> encode(const StepPlan& plan);
/// Throws unless the plan stays within the vocabulary and the cache.
StepPlan decode_step_plan(std::span<const int> words, int vocab_size, const cache::CacheCapacity& cache);

}  // namespace cleave::ranks
