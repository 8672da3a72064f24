#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/numa.hpp"
#include "engine/activity.hpp"
#include "engine/generation.hpp"

namespace cleave::inline engine {

struct EngineLimits {
  int vocab_size = 0;
  int max_model_len = 0;  // prompt and reply together
};

struct RankStatus {
  std::string role;  // "attention" or "ffn"
  int index = 0;
  std::string host;
  int pid = 0;
  std::string state;  // "awaited", "joined", "loading", "ready", "blocked", "silent", "draining" or "failed"
  std::vector<std::string> transports;
  int threads = 0;
  std::string isa;
  bool is_local = false;          // started by this process
  std::int64_t expert_bytes = 0;  // of an FFN rank
  // Of an attention rank's replica.
  int replica = 0;
  std::int64_t requests = 0;  // ever routed to it
  std::int64_t queued_tokens = 0;

  int restarts = 0;       // how often its process has been replaced
  std::string last_loss;  // why its last process ended
  Activity activity;
  std::vector<std::string> network_devices;  // that UCX has chosen for its links, as "rc_mlx5/mlx5_0:1"
  std::vector<NumaNode> numa_nodes;          // that it is bound to, with its threads on each as their cores
};

/// Counters since the front end started.
struct EngineStats {
  std::int64_t ffn_failovers = 0;  // times that an attention rank sent rows again, to another holder
  std::int64_t replayed_requests = 0;
  std::int64_t lost_ranks = 0;
  int unplaced_requests = 0;  // that wait for a replica, now
  int placement_version = 0;  // 1 in a new cluster; it rises each time that experts have moved
  /// Routes by layer and expert. Dense and hash-routed layers have none.
  std::vector<std::vector<std::int64_t>> expert_load;
};

/// Token ids in, token ids out: all that the API and the commands know of the cluster. Thread-safe.
class Engine {
 public:
  /// Runs on the engine's thread, so it must not block. The last update has a finish reason.
  using Listener = std::function<void(GenerationUpdate)>;

  struct Submission {
    GenerationRequest request;
    Listener listener;
  };

  virtual ~Engine() = default;

  virtual EngineLimits limits() const = 0;
  /// Every expert is held, and a replica is ready.
  virtual bool is_ready() const = 0;
  /// Also true while it recovers from a loss, when requests wait. False while it starts or drains.
  virtual bool takes_requests() const { return is_ready(); }
  /// What keeps it from being ready, such as "ffn rank 1 to join".
  virtual std::string awaited() const { return ""; }
  virtual std::vector<RankStatus> ranks() const = 0;
  virtual EngineStats stats() const { return {}; }

  /// The request must be within `limits()`. If the engine has failed, so does the request, by its listener.
  virtual RequestId submit(const GenerationRequest& request, Listener listener) = 0;
  /// Submits requests that belong together, and that take turns with other batches and requests as one.
  virtual std::vector<RequestId> submit_batch(std::vector<Submission> batch) {
    std::vector<RequestId> ids;
    ids.reserve(batch.size());
    for (Submission& each : batch) ids.push_back(submit(each.request, std::move(each.listener)));
    return ids;
  }
  /// Aborts a request. Its listener may still get one update that was under way.
  virtual void cancel(RequestId id) = 0;
};

}  // namespace cleave::inline engine
