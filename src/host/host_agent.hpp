#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/wakeup.hpp"
#include "host/host_link.hpp"
#include "host/local_ranks.hpp"
#include "host/model_finder.hpp"
#include "host/rank_log.hpp"
#include "planning/cluster_plan.hpp"
#include "transport/mailbox.hpp"

namespace cleave::host {

/// Runs ranks for a front end on another host: it starts them on command, and relays their messages. If it
/// loses the front end, it keeps its experts loaded and reconnects until that or a new one answers.
class HostAgent {
 public:
  /// Lists this host's GPUs, and throws if there is none.
  using FindGpus = std::function<std::vector<GpuFacts>()>;

  HostAgent(planning::ClusterOptions options, const protocol::InstructionSets& instruction_sets,
            ModelFinder::Locate locate, FindGpus find_gpus);

  /// Returns when the front end stops or we are told to, and throws the cause of any other end. A
  /// persistent host returns only when it is told to.
  void serve();

  // For any thread.
  bool may_have_ranks() const { return may_have_ranks_; }
  /// Stops gracefully, once the front end has moved the work elsewhere.
  void leave() { set_goal(Goal::leave); }
  void stop() { set_goal(Goal::stop); }

 private:
  enum class Goal { serve, leave, stop };  // it only ever moves on

  bool is_ffn() const { return options_.role == planning::HostRole::ffn; }
  int ranks_in(const protocol::Welcome& cluster) const {
    return is_ffn() ? cluster.ffn_ranks : cluster.attention_ranks;
  }
  PartitionNote note_for(const protocol::Welcome& cluster) const {
    return {options_.weight_cache, is_ffn() ? "ffn" : "attention", ranks_in(cluster)};
  }
  void set_goal(Goal goal);
  /// Serves one front end, and returns whether to wait for another.
  bool serve_once();
  /// Retries until it has sent an offer. False if we were told to leave or stop first.
  bool connect();
  std::optional<protocol::Welcome> await_welcome();
  /// Returns false early if we are told to end, or if there is a link and it closes.
  bool idle(std::chrono::milliseconds duration);
  void send_offer(protocol::Welcome welcome);
  /// Returns why the front end was lost, or nothing if we are to exit.
  std::optional<std::string> run_event_loop();
  /// Returns false for a clean Shutdown, and throws for one with a cause.
  bool handle(protocol::HostMessage& message);

  planning::ClusterOptions options_;
  FindGpus find_gpus_;
  transport::tcp::Address address_;
  ModelFinder finder_;
  transport::Mailbox probe_socket_;
  protocol::HostFacts facts_;  // from before any rank took memory
  std::atomic<Goal> goal_ = Goal::serve;
  Wakeup goal_changed_;
  std::atomic<bool> may_have_ranks_ = false;

  std::unique_ptr<HostLink> link_;
  protocol::Welcome welcome_;
  protocol::ModelSource model_;      // as our ranks read it
  std::chrono::seconds backoff_{0};  // before the next offer to a front end that has turned us away
  bool is_admitted_ = false;
  protocol::Admission admission_;  // the latest
  int admitted_among_ = 0;         // the ranks of our role in that cluster
  RankLog rank_log_;
  LocalRanks ranks_;  // declared last, so that they exit before the link closes
};

}  // namespace cleave::host
