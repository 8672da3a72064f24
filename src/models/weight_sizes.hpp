#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "models/model.hpp"

namespace cleave::models {

struct WeightBytes {
  std::int64_t of_ffn_ranks = 0;  // together
  std::vector<std::int64_t> of_ffn_rank;
  placement::ExpertBytes of_expert;
  std::vector<std::int64_t> of_shard;  // for each tensor-parallel shard of a replica
  bool are_quantized = false;

  std::int64_t of_replica() const { return std::reduce(of_shard.begin(), of_shard.end()); }
};

/// Goes through every rank's loading without reading a matrix, and so also finds a tensor that is missing,
/// misshapen, or read by no rank.
WeightBytes measure_weights(const Architecture& architecture, const checkpoint::Checkpoint& checkpoint,
                            layers::Numerics numerics, const placement::Placement& placement, int shards = 1);

}  // namespace cleave::models
