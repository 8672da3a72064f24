#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/local_ranks.hpp"
#include "cluster/pulse.hpp"
#include "cluster/reception.hpp"
#include "cluster/roster.hpp"
#include "transport/mailbox.hpp"

namespace cleave {

/// The front end's dealings with every rank, here or on another host, all on one thread. It gathers the
/// hosts, finds which share a machine, has them start their ranks, introduces those to each other, has
/// them try their links, and then
/// watches them.
class Supervisor {
 public:
  struct News {
    bool roster_changed = false;
    std::vector<protocol::Updates> updates;
  };

  /// Listens, if other hosts may join.
  Supervisor(const ClusterPlan& plan, const protocol::Kernels& kernels);

  const Roster& roster() const { return roster_; }

  /// Sleeps until there may be news or `descriptor` is readable, for a bounded time. Returns whether it is.
  bool wait(int descriptor);
  /// Throws at the first rank or host that fails, dies or falls silent.
  News step();
  void send(protocol::RankId rank, const protocol::Command& command);
  /// Ends the ranks on every host. `failure` is the cause, if it was one.
  void dismiss(const std::string& failure);

 private:
  enum class Phase { gathering, surveying, starting, loading, running };

  struct Remote {
    std::unique_ptr<HostLink> link;
    double silent_seconds = 0;
  };

  void consider(Reception::Applicant applicant);
  void hear_hosts();
  void lose_host(HostId host, std::string_view cause);
  void hear_host(HostId host, const protocol::HostMessage& message);
  void hear_rank(HostId host, const protocol::Relay& relay);
  void broadcast(const protocol::HostMessage& message);
  void advance();
  void survey();
  void start_ranks();
  void link_ranks();
  void probe_links();
  void check_patience();

  const ClusterPlan& plan_;
  Mailbox beacon_;
  Roster roster_;
  std::optional<Reception> reception_;
  LocalRanks local_;
  std::map<HostId, Remote> remotes_;
  Phase phase_ = Phase::gathering;
  Pulse pulse_;
  double seconds_since_start_ = 0;
  double next_reminder_seconds_ = 0;
  News news_;
};

}  // namespace cleave
