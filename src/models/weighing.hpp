#pragma once

#include <cstdint>
#include <vector>

#include "models/model.hpp"

namespace cleave {

struct WeightBytes {
  std::int64_t of_attention_rank = 0;
  std::int64_t of_ffn_ranks = 0;  // together
  std::vector<std::int64_t> of_ffn_rank;
  ExpertBytes of_expert;
};

/// Goes through every rank's loading without reading a matrix, and so also finds a missing or misshapen
/// tensor.
WeightBytes weigh(const Architecture& architecture, const Checkpoint& checkpoint, Numerics numerics,
                  const Placement& placement);

/// The same for one FFN rank alone, whose host may lack the other tensors.
std::int64_t weigh_ffn_rank(const Architecture& architecture, const Checkpoint& checkpoint, Numerics numerics,
                            const Placement& placement, int rank);

}  // namespace cleave
