#pragma once

#include <cstdint>

#include "models/model.hpp"

namespace cleave {

struct WeightBytes {
  std::int64_t of_attention_rank = 0;
  std::int64_t of_ffn_ranks = 0;  // together
};

/// Goes through every rank's loading without reading a matrix, and so also finds a missing or misshapen
/// tensor.
WeightBytes weigh(const Architecture& architecture, const Checkpoint& checkpoint, Numerics numerics,
                  const Placement& placement);

}  // namespace cleave
