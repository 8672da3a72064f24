#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "server/monitor/request_meter.hpp"

namespace cleave::server {

/// All that can be seen of a server at one moment.
struct Snapshot {
  std::string model_name;
  bool can_chat = false;
  double uptime_seconds = 0;
  bool is_ready = false;
  std::string awaited;
  std::vector<RankStatus> ranks;
  EngineStats stats;
  RequestTotals requests;
  std::map<int, std::int64_t> refusals;  // by HTTP status

  /// The first rank of each replica, which alone knows of its requests and its cache.
  std::vector<const RankStatus*> replicas() const {
    std::vector<const RankStatus*> firsts;
    for (const RankStatus& rank : ranks) {
      if (rank.role == "attention" && (firsts.empty() || firsts.back()->replica != rank.replica)) {
        firsts.push_back(&rank);
      }
    }
    return firsts;
  }
};

/// Prometheus's text format, version 0.0.4.
std::string metrics_text(const Snapshot& snapshot);
/// The same, without the metrics that depend on the text of prompts.
std::string public_metrics_text(const Snapshot& snapshot);

/// The JSON that the status page draws.
std::string status_json(const Snapshot& snapshot);

}  // namespace cleave::server
