#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/wakeup.hpp"
#include "cluster/engine.hpp"
#include "cluster/local_rank.hpp"
#include "cluster/open_requests.hpp"

namespace cleave {

/// The ranks on this machine, and the supervisor that watches them. The first rank to fail, die or fall
/// silent ends them all, and every open request fails with the cause.
class Cluster final : public Engine {
 public:
  explicit Cluster(ClusterPlan plan) : plan_(std::move(plan)), requests_(plan_.replicas) {}
  ~Cluster() override;

  /// Starts the ranks, which load in the background. Call it once, from the main thread.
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
  std::vector<RankStatus> ranks() const override;
  RequestId submit(const GenerationRequest& request, Listener listener) override;
  void cancel(RequestId id) override;

 private:
  enum class State { loading, ready, stopped, failed };

  bool has_ended() const { return state_ == State::stopped || state_ == State::failed; }
  LocalRank& attention_rank(int replica) const { return *ranks_[plan_.settings.ffn_ranks + replica]; }
  void supervise();
  void watch_ranks();
  void read_reports(LocalRank& rank);
  void check_patience(const LocalRank& rank, double seconds_since_start) const;
  void mark_ready(LocalRank& rank, protocol::Ready ready);
  void deliver(RequestId id, GenerationUpdate update);

  ClusterPlan plan_;
  Wakeup stopping_;
  std::thread supervisor_;

  mutable std::mutex mutex_;
  std::condition_variable state_changed_;
  State state_ = State::loading;
  std::string cause_of_end_;
  std::vector<std::unique_ptr<LocalRank>> ranks_;
  OpenRequests requests_;
  RequestId last_id_ = 0;
};

}  // namespace cleave
