#pragma once

#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "models/model.hpp"

namespace cleave::models {

struct WeightBytes {
  std::int64_t of_ffn_ranks = 0;  // together
  std::vector<std::int64_t> of_ffn_rank;
  placement::ExpertBytes of_expert;
  std::vector<std::int64_t> of_shard;  // for each tensor-parallel shard of a replica
  bool are_quantized = false;
  /// An encoding with no CUDA kernel, if any expert that FFN ranks can hold is stored in one.
  std::optional<WeightEncoding> cpu_only_experts;

  std::int64_t of_replica() const { return std::reduce(of_shard.begin(), of_shard.end()); }
};

/// Which ranks compute on GPUs, and so widen some encodings.
struct GpuRoles {
  bool attention = false;
  bool ffn = false;
};

/// Goes through every rank's loading without reading a matrix, and so also finds a tensor that is missing,
/// misshapen, or read by no rank.
WeightBytes measure_weights(const Architecture& architecture, const checkpoint::Checkpoint& checkpoint,
                            layers::Numerics numerics, const placement::Placement& placement,
                            const Shard& group = {}, GpuRoles on_gpu = {});

}  // namespace cleave::models
