#pragma once

#include <cstdint>

#include "base/byte_size.hpp"
#include "models/model.hpp"
#include "ranks/settings.hpp"

namespace cleave {

struct ClusterOptions {
  Settings settings;
  int replicas = 1;  // attention ranks
  int attention_threads = 1;
  int ffn_threads = 1;
  std::int64_t window_bytes = kGiB;
  double startup_timeout_seconds = 3600;
  double rank_timeout_seconds = 10;
};

/// Options that have been checked against the model and the machine, with the blanks filled in.
struct ClusterPlan : ClusterOptions {
  ModelShape shape;
  std::int64_t weight_bytes = 0;  // over all ranks
};

/// Reads only the config and the tensors' headers, so that what cannot work is refused before any rank
/// starts.
ClusterPlan plan_cluster(const ClusterOptions& options, const Config& config, int cores,
                         std::int64_t free_memory_bytes);

}  // namespace cleave
