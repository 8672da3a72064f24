#pragma once

#include <string>
#include <vector>

#include "control/link_manager.hpp"
#include "control/open_requests.hpp"

namespace cleave::control {

/// Starts and restarts the process of every slot that has a host, and a replica's once all its slots have
/// one. A failed rank leaves service at once, and its successor starts only when it has exited, so two never
/// share a slot.
class RankSupervisor {
 public:
  /// Whether a loss counts toward the rank's restart limit, and toward the quarantine of its requests.
  enum class Blame { nobody, rank_or_request };

  RankSupervisor(const ClusterPlan& plan, Membership& membership, Timers& timers, Outbox& outbox,
                 LinkManager& links, OpenRequests& requests)
      : plan_(plan),
        membership_(membership),
        timers_(timers),
        outbox_(outbox),
        links_(links),
        requests_(requests) {}

  /// Starts the ranks whose backoff has ended, and gives up those that have crashed too often.
  void reconcile(const Settings& settings);
  /// Takes a rank and its restart group out of service, and has them killed. With no `cause`, its exit status
  /// will be the cause.
  void kill(const RankSlot& slot, std::string cause, Blame blame);
  void on_exit(const RankSlot& slot, const std::string& how);
  void on_host_lost(HostId host, const std::string& cause, Blame blame);
  std::int64_t lost_ranks() const { return lost_ranks_; }

 private:
  bool awaits_neighbours(const RankSlot& first);
  void kill_rest_of_group(const RankSlot& slot, const std::string& victim);
  void blame_requests(const RankSlot& slot, std::vector<int>& to_restart);
  void restart_replicas(const std::vector<int>& replicas, const std::string& victim);
  void kill_one(const RankSlot& slot, std::string cause);
  void remove_from_service(const RankSlot& slot);

  const ClusterPlan& plan_;
  Membership& membership_;
  Timers& timers_;
  Outbox& outbox_;
  LinkManager& links_;
  OpenRequests& requests_;
  std::int64_t lost_ranks_ = 0;
};

}  // namespace cleave::control
