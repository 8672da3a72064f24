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

/// The coordinator's eyes and hands: the sockets of other hosts, the processes of this one, and the clock. It
/// stays on one thread.
class ControlLoop {
 public:
  /// Listens, if other hosts may join.
  ControlLoop(const planning::ClusterPlan& plan, const protocol::InstructionSets& instruction_sets);

  control::Coordinator& coordinator() { return coordinator_; }

  /// Sleeps until there may be news or `descriptor` is readable, for a bounded time. Returns whether it is.
  /// It does not touch the coordinator.
  bool wait(int descriptor);
  /// Throws if the cluster cannot start, or can never serve again.
  void step();
  /// Ends the ranks on every host. `failure` is the cause, if it was one.
  void dismiss(const std::string& failure);

 private:
  /// A link that stays open so that its last message is not lost.
  struct Parting {
    std::unique_ptr<HostLink> link;
    Clock::time_point since = Clock::now();
  };

  void hear_hosts();
  void send_outgoing();
  void remind();
  void collect_last_spans();

  const planning::ClusterPlan& plan_;
  transport::Mailbox beacon_;
  std::optional<Trace> trace_;
  control::Coordinator coordinator_;
  std::optional<JoinListener> join_listener_;
  LocalRanks local_;
  std::map<control::HostId, std::unique_ptr<HostLink>> remotes_;
  std::list<Parting> partings_;
  control::HostId last_host_ = control::kOwnHost;
  HeartbeatClock clock_;
  double seconds_to_spare_ = 0;
  double seconds_slept_ = 0;
  std::string last_absent_;
  Clock::time_point next_reminder_;
};

}  // namespace cleave::host
