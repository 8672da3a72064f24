#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/byte_size.hpp"
#include "models/model.hpp"
#include "ranks/settings.hpp"

namespace cleave {

/// Which ranks a command starts on its own machine.
enum class HostRole { all, attention, ffn };
enum class TransportChoice { automatic, shm, ucx };

struct ClusterOptions {
  Settings settings;
  int replicas = 1;  // on all machines together
  HostRole role = HostRole::all;
  bool headless = false;           // the front end is elsewhere
  std::optional<int> local_ranks;  // of `role`, on this machine
  std::string afd_host = "127.0.0.1";
  std::optional<int> afd_port;
  TransportChoice transport = TransportChoice::automatic;
  std::int64_t expert_memory_bytes = 0;  // of each FFN rank here; 0 is no limit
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
