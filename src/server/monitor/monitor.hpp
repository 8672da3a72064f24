#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/timing.hpp"
#include "server/http/message.hpp"
#include "server/monitor/request_log.hpp"
#include "server/monitor/request_meter.hpp"

namespace cleave::monitor {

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
  OpenCompletions open;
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

/// What an operator sees: /metrics, the status page, the figures behind that, and the log of requests.
/// Thread-safe.
class Monitor {
 public:
  Monitor(std::string model_name, bool can_chat, Engine& engine, bool logs_requests);

  RequestMeter& meter() { return meter_; }
  RequestLog& log() { return log_; }
  /// For an HTTP request that never reached the engine.
  void count_refusal(int status);

  const http::Response& page() const { return page_; }
  http::Response metrics(bool is_authorized) const;
  http::Response status() const;

 private:
  Snapshot take_snapshot() const;

  std::string model_name_;
  bool can_chat_;
  const Engine& engine_;
  RequestMeter meter_;
  RequestLog log_;
  http::Response page_;
  Clock::time_point started_ = Clock::now();
  mutable std::mutex refusals_mutex_;
  std::map<int, std::int64_t> refusals_;
};

/// The page in page/, with a policy that lets it run its own code and reach its own server, and nothing else.
http::Response status_page();
/// Prometheus's text format, version 0.0.4. A scrape that lacks the server's key gets nothing that depends on
/// the text of a prompt.
std::string metrics_text(const Snapshot& snapshot, bool is_authorized);
/// The JSON that the status page draws.
std::string status_json(const Snapshot& snapshot);
/// The body of /v1/cluster.
std::string cluster_json(const Engine& engine);

}  // namespace cleave::monitor
