#include "control/rank_supervisor.hpp"

#include <algorithm>
#include <set>

#include "base/log.hpp"
#include "control/deployment.hpp"

namespace cleave::control {

void RankSupervisor::reconcile(const Settings& settings) {
  const auto is_absent = [&](const RankSlot& slot) {
    return membership_.machine_of(slot) && slot.process.state == RankState::absent;
  };
  const auto is_leaving = [&](const RankSlot& slot) {
    return membership_.host_of(slot).leaves_by.has_value();
  };
  for (const RankSlot& first : membership_.slots()) {
    const std::span<const RankSlot> group = membership_.restart_group(first);
    if (first.shard > 0 || !std::ranges::all_of(group, is_absent)) continue;
    // The first member of an NVSHMEM group makes the id that the others need.
    if (plan_.has_fabric() && first.id > 0 && membership_.slots()[0].process.endpoints.fabric_id.empty())
      continue;
    if (first.restarts.exceeds(plan_.max_restarts)) {
      log::warning("gave {} up after {} restarts in a row, the --max-restarts",
                   membership_.name_of(*std::ranges::find(group, first.last_crashed_host, &RankSlot::host)),
                   plan_.max_restarts);
      membership_.give_up(first);
    } else if (std::ranges::none_of(group, is_leaving) && timers_.is_due(first.restarts.due_at()) &&
               !awaits_neighbours(first)) {
      for (const RankSlot& slot : group) {
        membership_.on_spawned(slot.id, timers_.now());
        outbox_.send(slot.host.value_or(kOwnHost),
                     protocol::Start{assignment_of(slot, plan_, settings, membership_)});
      }
    }
  }
}

/// A machine's two roles join one after the other, and shards learn only as they start which experts are
/// beside them.
bool RankSupervisor::awaits_neighbours(const RankSlot& first) {
  const auto is_unknown = [&](const RankSlot& slot) {
    return slot.host ? !membership_.machine_of(slot) : membership_.is_awaited(slot);
  };
  const auto has_just_joined = [&](const RankSlot& slot) {
    return !timers_.is_due(membership_.host_of(slot).joined_at + plan_.rank_timeout_seconds);
  };
  return membership_.spans_machines(first) &&
         std::ranges::any_of(membership_.slots().first(plan_.settings.ffn_ranks), is_unknown) &&
         std::ranges::any_of(membership_.restart_group(first), has_just_joined);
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
  kill_rest_of_group(slot, name);
  restart_replicas(to_restart, name);
}

void RankSupervisor::kill_rest_of_group(const RankSlot& slot, const std::string& victim) {
  for (const RankSlot& other : membership_.restart_group(slot))
    kill_one(other, fmt::format("its replica lost {}", victim));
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
  std::set<int> blamed;  // replicas, and -1 for the FFN ranks
  for (const RankSlot* slot : running) {
    const int group = slot->is_ffn() ? -1 : membership_.replica_of(*slot);
    if (blame == Blame::rank_or_request && blamed.insert(group).second) blame_requests(*slot, to_restart);
  }
  const std::string name = membership_.name_of(host);
  // Release comes first, so that nothing is sent to a rank that may yet serve another front end.
  membership_.release(host, cause);
  for (const RankSlot* slot : running) remove_from_service(*slot);
  for (const RankSlot* slot : running) kill_rest_of_group(*slot, name);
  restart_replicas(to_restart, name);
  timers_.reconcile_soon();
}

}  // namespace cleave::control
