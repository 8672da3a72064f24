#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/wakeup.hpp"
#include "engine/engine.hpp"
#include "host/batch_queue.hpp"
#include "planning/cluster_plan.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::host {

class ControlLoop;

/// The ranks of all hosts as one thread-safe Engine. It runs the ControlLoop on a thread of its own, and
/// survives the loss of any rank that can be restarted or replaced.
class Cluster final : public Engine {
 public:
  Cluster(planning::ClusterPlan plan, const protocol::InstructionSets& instruction_sets);
  ~Cluster() override;

  /// Starts the event loop, which waits for the hosts and loads the ranks. Call it once.
  void start();
  /// False if `stop` came first. Both waits throw the cause of a failure.
  bool wait_until_ready();
  void wait_until_stopped();
  /// Takes no more requests, and stops when the open ones have ended. From any thread.
  void drain();
  /// Ends the ranks, from any thread, and returns when they are gone.
  void stop();

  const planning::ClusterPlan& plan() const { return plan_; }
  /// The KV cache size of each replica. Known once the cluster is ready.
  protocol::CacheSize cache_size() const;

  EngineLimits limits() const override { return {plan_.shape.vocab_size, cache_size().max_model_len}; }
  bool is_ready() const override;
  bool takes_requests() const override;
  std::string awaited() const override;
  std::vector<RankStatus> ranks() const override;
  EngineStats stats() const override;
  RequestId submit(const GenerationRequest& request, Listener listener) override;
  std::vector<RequestId> submit_batch(std::vector<Submission> batch) override;
  void cancel(RequestId id) override;

 private:
  enum class State { loading, serving, draining, stopping, stopped, failed };

  bool has_ended() const { return state_ == State::stopped || state_ == State::failed; }
  void run_event_loop();
  /// False if it is time to stop.
  bool tick();
  /// Hands requests to the coordinator. Needs `mutex_` to be held.
  void open(BatchQueue::Released requests);
  bool has_requests() const;
  void deliver_updates();

  planning::ClusterPlan plan_;
  Wakeup wakeup_;  // wakes the event loop for a new or cancelled request, a drain or a stop
  std::thread thread_;

  mutable std::mutex mutex_;
  std::unique_ptr<ControlLoop> loop_;
  BatchQueue queue_;
  std::condition_variable state_changed_;
  State state_ = State::loading;
  std::string stop_reason_ = "the server is shutting down";
  RequestId last_id_ = 0;
};

}  // namespace cleave::host
