#include "control/rank_supervisor.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "control/deployment.hpp"

namespace cleave::control {

void RankSupervisor::reconcile(const Settings& settings) {
  const auto is_absent = [](const RankSlot& slot) { return slot.process.state == RankState::absent; };
  for (const RankSlot& first : membership_.slots()) {
    const std::span<const RankSlot> group = membership_.restart_group(first);
    if (first.shard > 0 || !membership_.machine_of(first) || !std::ranges::all_of(group, is_absent)) continue;
    // The first member of an NVSHMEM group makes the id that the others need.
    if (plan_.has_fabric() && first.id > 0 && membership_.slots()[0].process.endpoints.fabric_id.empty())
      continue;
    if (first.restarts.exceeds(plan_.max_restarts)) {
      log::warning("gave {} up after {} restarts in a row, the --max-restarts", membership_.name_of(first),
                   plan_.max_restarts);
      for (const RankSlot& slot : group) membership_.give_up(slot.id);
    } else if (!membership_.host_of(first).leaves_by && timers_.is_due(first.restarts.due_at())) {
      for (const RankSlot& slot : group) {
        membership_.on_spawned(slot.id, timers_.now());
        outbox_.send(slot.host.value_or(kOwnHost),
                     protocol::Start{assignment_of(slot, plan_, settings, membership_)});
      }
    }
  }
}

void RankSupervisor::kill(const RankSlot& slot, std::string cause, Blame blame) {
  if (!slot.is_running()) return;
  const std::string name = membership_.name_of(slot);
  std::vector<int> to_restart;
  if (blame == Blame::rank_or_request) {
    membership_.record_crash(slot.id, timers_.now());
    blame_requests(slot, to_restart);
  }
  kill_one(slot, std::move(cause));
  for (const RankSlot& other : membership_.restart_group(slot))
    kill_one(other, fmt::format("its replica lost {}", name));
  restart_replicas(to_restart, name);
}

void RankSupervisor::blame_requests(const RankSlot& slot, std::vector<int>& to_restart) {
  if (!slot.is_loaded()) return;
  const std::string name = membership_.name_of(slot);
  const bool is_explained = slot.is_ffn() ? requests_.blame_for_ffn(slot.id, name, to_restart)
                                          : requests_.blame_for_attention(membership_.replica_of(slot), name);
  if (is_explained) membership_.reset_backoffs();
}

void RankSupervisor::restart_replicas(const std::vector<int>& replicas, const std::string& victim) {
  for (const int replica : replicas) {
    kill(membership_.replica(replica).front(), fmt::format("its rows may be what keeps killing {}", victim),
         Blame::nobody);
  }
}

void RankSupervisor::kill_one(const RankSlot& slot, std::string cause) {
  if (!slot.is_running()) return;
  membership_.on_killed(slot.id, std::move(cause), timers_.now());
  outbox_.send(slot.host.value_or(kOwnHost), protocol::Stop{slot.id});
  remove_from_service(slot);
  timers_.reconcile_soon();
}

/// Closes its links, so that its peers fail over, and requeues its requests for another replica.
void RankSupervisor::remove_from_service(const RankSlot& slot) {
  links_.forget(slot);
  if (!slot.is_ffn()) requests_.lose_replica(membership_.replica_of(slot));
  ++lost_ranks_;
}

void RankSupervisor::on_exit(const RankSlot& slot, const std::string& how) {
  if (slot.process.state == RankState::absent) return;
  kill(slot, "", Blame::rank_or_request);  // unless we have already
  membership_.on_exited(slot.id, how);
  log::warning("lost {}: {}", membership_.name_of(slot), slot.last_loss);
  timers_.reconcile_soon();
}

void RankSupervisor::on_host_lost(HostId host, const std::string& cause, Blame blame) {
  std::vector<const RankSlot*> running;
  for (const RankSlot& slot : membership_.slots()) {
    if (slot.host == host && slot.is_running()) running.push_back(&slot);
  }
  // A request can kill a whole host, as by taking its memory. That counts once, however many ranks it had.
  std::vector<int> to_restart;
  for (const RankSlot* slot : running) {
    if (blame == Blame::rank_or_request && (slot->is_ffn() ? slot == running.front() : slot->is_leader()))
      blame_requests(*slot, to_restart);
  }
  const std::string name = membership_.name_of(host);
  // Release comes first, so that nothing is sent to a rank that may yet serve another front end.
  membership_.release(host, cause);
  for (const RankSlot* slot : running) remove_from_service(*slot);
  restart_replicas(to_restart, name);
  timers_.reconcile_soon();
}

}  // namespace cleave::control
