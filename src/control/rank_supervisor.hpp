#pragma once

#include <string>
#include <vector>

#include "control/link_manager.hpp"
#include "control/open_requests.hpp"

namespace cleave::control {

/// Keeps a process in every slot that has a host. A rank that is lost goes out of service at once, and its
/// successor starts when it is gone, so two never share a slot. A replica's ranks start and end together.
class RankSupervisor {
 public:
  enum class Blame { nobody, rank_or_request };

  RankSupervisor(const planning::ClusterPlan& plan, Membership& membership, Timers& timers, Outbox& outbox,
                 LinkManager& links, OpenRequests& requests)
      : plan_(plan),
        membership_(membership),
        timers_(timers),
        outbox_(outbox),
        links_(links),
        requests_(requests) {}

  /// Starts the ranks that are due, and gives up those that have been lost too often.
  void review(const protocol::Settings& settings);
  /// Takes a rank out of service and has it killed. With no `cause`, the way that it ends will be the cause.
  void retire(RankSlot& slot, std::string cause, Blame blame);
  /// Its process is gone.
  void on_exit(RankSlot& slot, const std::string& how);
  /// Takes the ranks of a host that has gone out of service.
  void vacate(HostId host, const std::string& cause, Blame blame);

  std::int64_t lost_ranks() const { return lost_ranks_; }

 private:
  void hold_to_account(RankSlot& slot);
  void blame_requests(const RankSlot& slot, std::vector<int>& to_restart);
  void restart(const std::vector<int>& replicas, const std::string& victim);
  void take_out(RankSlot& slot, std::string cause);
  void write_off(RankSlot& slot);
  void give_up(std::span<RankSlot> team);

  const planning::ClusterPlan& plan_;
  Membership& membership_;
  Timers& timers_;
  Outbox& outbox_;
  LinkManager& links_;
  OpenRequests& requests_;
  std::int64_t lost_ranks_ = 0;
};

}  // namespace cleave::control
