#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "control/coordinator.hpp"
#include "host/heartbeat_clock.hpp"
#include "host/join_listener.hpp"
#include "host/local_ranks.hpp"
#include "host/trace.hpp"
#include "transport/mailbox.hpp"

namespace cleave::host {

/// The front end's I/O around the Coordinator: the links to other hosts, this host's rank processes, and the
/// clock. One thread alternates `tick`, which polls every source without blocking, and `wait`.
class ControlLoop {
 public:
  /// Listens, if other hosts may join.
  ControlLoop(const planning::ClusterPlan& plan, const protocol::InstructionSets& instruction_sets);

  control::Coordinator& coordinator() { return coordinator_; }

  /// Sleeps until there is I/O, a timer is due or `descriptor` is readable, and returns whether it is
  /// readable. It does not touch the coordinator, so other threads may use that meanwhile.
  bool wait(int descriptor);
  /// Throws if the cluster cannot start, or can never serve again.
  void tick();
  /// Stops the ranks on every host. `failure` is the cause, or empty for a clean stop.
  void shut_down(const std::string& failure);

 private:
  /// A graceful close: the link stays open until the peer hangs up, so that our last message is not lost.
  struct ClosingLink {
    std::unique_ptr<HostLink> link;
    Clock::time_point since = Clock::now();

    /// Discards input. True once the peer has hung up or the time is up.
    bool is_done() const;
  };

  void receive_messages();
  void send_outgoing();
  void log_what_is_awaited();
  void collect_last_spans();

  const planning::ClusterPlan& plan_;
  transport::Mailbox probe_socket_;  // see facts_of_this_host
  std::optional<Trace> trace_;
  control::Coordinator coordinator_;
  std::optional<JoinListener> join_listener_;
  LocalRanks local_;
  std::map<control::HostId, std::unique_ptr<HostLink>> remotes_;
  std::list<ClosingLink> closing_;
  control::HostId last_host_ = control::kOwnHost;
  HeartbeatClock clock_;
  double timeout_seconds_ = 0;
  double seconds_slept_ = 0;
  std::string last_absent_;
  Clock::time_point next_wait_log_;
};

}  // namespace cleave::host
