#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/wakeup.hpp"
#include "cluster/cluster_plan.hpp"
#include "cluster/engine.hpp"
#include "cluster/open_requests.hpp"
#include "ranks/host_protocol.hpp"

namespace cleave {

class Supervisor;

/// The ranks of all hosts as one Engine, with a thread that supervises them. The first rank to fail, die or
/// fall silent ends them all, and every open request fails with the cause.
class Cluster final : public Engine {
 public:
  Cluster(ClusterPlan plan, const protocol::Kernels& kernels);
  ~Cluster() override;

  /// Has the hosts gather and the ranks load, in the background. Call it once.
  void start();
  /// False if `stop` came first. Both waits throw the cause of a failure.
  bool wait_until_ready();
  void wait_until_stopped();
  /// Ends the ranks, from any thread, and returns when they are gone.
  void stop();

  const ClusterPlan& plan() const { return plan_; }
  /// Each replica's, once ready.
  protocol::CacheSize cache_size() const;

  EngineLimits limits() const override { return {plan_.shape.vocab_size, cache_size().max_model_len}; }
  bool is_ready() const override;
  std::string awaited() const override;
  std::vector<RankStatus> ranks() const override;
  RequestId submit(const GenerationRequest& request, Listener listener) override;
  void cancel(RequestId id) override;

 private:
  enum class State { loading, ready, stopped, failed };

  bool has_ended() const { return state_ == State::stopped || state_ == State::failed; }
  void supervise();
  bool is_about_to_stop();
  bool send_commands();
  void publish_roster();
  void deliver(RequestId id, GenerationUpdate update);

  ClusterPlan plan_;
  std::unique_ptr<Supervisor> supervisor_;
  Wakeup errand_;  // there are commands to send, or it is time to stop
  std::thread thread_;

  mutable std::mutex mutex_;
  std::condition_variable state_changed_;
  State state_ = State::loading;
  std::string cause_of_end_;
  bool is_stopping_ = false;
  std::vector<RankStatus> statuses_;
  std::string awaited_;
  protocol::CacheSize cache_size_;
  std::vector<std::pair<int, protocol::Command>> commands_;  // each with its replica
  OpenRequests requests_;
  RequestId last_id_ = 0;
};

}  // namespace cleave
