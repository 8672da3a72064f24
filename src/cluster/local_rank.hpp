#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/child_process.hpp"
#include "cluster/cluster_plan.hpp"
#include "ranks/protocol.hpp"
#include "transport/message_link.hpp"
#include "transport/shared_memory.hpp"

namespace cleave {

/// A rank's process on this machine, as the front end sees it.
struct LocalRank {
  std::string role;
  int index = 0;
  int threads = 0;
  MessageLink link;
  ChildProcess process;
  std::optional<protocol::Ready> ready;
  double silent_seconds = 0;

  /// "ffn rank 2".
  std::string name() const { return fmt::format("{} rank {}", role, index); }
};

/// How often ranks show that they are alive.
double heartbeat_seconds(const ClusterOptions& options);

/// Starts the FFN ranks and then the attention ranks, with a window for each pair, and assigns them.
/// Call it from the main thread: a child dies with the thread that started it.
std::vector<std::unique_ptr<LocalRank>> start_ranks(const ClusterPlan& plan);

}  // namespace cleave
