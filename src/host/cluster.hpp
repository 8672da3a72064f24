#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/wakeup.hpp"
#include "engine/engine.hpp"
#include "planning/cluster_plan.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::host {

class ControlLoop;

/// The ranks of all hosts as one Engine, with a thread that supervises them. It outlives the loss of any rank
/// that can be restarted or replaced.
class Cluster final : public Engine {
 public:
  Cluster(planning::ClusterPlan plan, const protocol::InstructionSets& instruction_sets);
  ~Cluster() override;

  /// Has the hosts gather and the ranks load, in the background. Call it once.
  void start();
  /// False if `stop` came first. Both waits throw the cause of a failure.
  bool wait_until_ready();
  void wait_until_stopped();
  /// Takes no more requests, and stops when the open ones have ended. From any thread.
  void drain();
  /// Ends the ranks, from any thread, and returns when they are gone.
  void stop();

  const planning::ClusterPlan& plan() const { return plan_; }
  /// Each replica's, once ready.
  protocol::CacheSize cache_size() const;

  EngineLimits limits() const override { return {plan_.shape.vocab_size, cache_size().max_model_len}; }
  bool is_ready() const override;
  bool takes_requests() const override;
  std::string awaited() const override;
  std::vector<RankStatus> ranks() const override;
  EngineStats stats() const override;
  RequestId submit(const GenerationRequest& request, Listener listener) override;
  void cancel(RequestId id) override;

 private:
  enum class State { loading, serving, draining, stopping, stopped, failed };

  bool has_ended() const { return state_ == State::stopped || state_ == State::failed; }
  void supervise();
  /// False if it is time to stop.
  bool step();
  void deliver();

  planning::ClusterPlan plan_;
  Wakeup errand_;  // requests have come or gone, or it is time to stop
  std::thread thread_;

  mutable std::mutex mutex_;
  std::unique_ptr<ControlLoop> loop_;
  std::condition_variable state_changed_;
  State state_ = State::loading;
  std::string cause_of_end_ = "the server is shutting down";
  RequestId last_id_ = 0;
};

}  // namespace cleave::host
