#include "control/rank_supervisor.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "control/deployment.hpp"

namespace cleave::control {

void RankSupervisor::review(const protocol::Settings& settings) {
  for (const RankSlot& first : membership_.slots) {
    const std::span<RankSlot> team = membership_.team_of(first);
    const auto is_absent = [](const RankSlot& slot) { return slot.process.life == Life::absent; };
    if (&first != team.data() || !membership_.machine_of(first) || !std::ranges::all_of(team, is_absent))
      continue;
    // The others need the id that a Fabric's first member makes.
    if (plan_.has_fabric() && first.id > 0 && membership_.slots.front().process.endpoints.fabric_id.empty())
      continue;
    if (first.restarts.exceeds(plan_.max_restarts)) {
      give_up(team);
    } else if (!membership_.host_of(first).leaves_by && timers_.is_due(first.restarts.due_at())) {
      for (RankSlot& slot : team) {
        slot.process = {.life = Life::starting, .started_at = timers_.now()};
        slot.is_given_up = false;
        ++slot.starts;
        outbox_.send(slot.host.value_or(kOwnHost),
                     protocol::Start{assignment_of(slot, plan_, settings, membership_)});
      }
    }
  }
}

void RankSupervisor::retire(RankSlot& slot, std::string cause, Blame blame) {
  if (!slot.is_running()) return;
  const std::string name = membership_.name_of(slot);
  std::vector<int> to_restart;
  if (blame == Blame::rank_or_request) {
    hold_to_account(slot);
    blame_requests(slot, to_restart);
  }
  take_out(slot, std::move(cause));
  for (RankSlot& other : membership_.team_of(slot)) take_out(other, fmt::format("its replica lost {}", name));
  restart(to_restart, name);
}

void RankSupervisor::blame_requests(const RankSlot& slot, std::vector<int>& to_restart) {
  if (!slot.is_loaded()) return;
  const std::string name = membership_.name_of(slot);
  const bool is_explained = slot.is_ffn() ? requests_.blame_for_ffn(slot.id, name, to_restart)
                                          : requests_.blame_for_attention(membership_.replica_of(slot), name);
  if (!is_explained) return;
  for (RankSlot& each : membership_.slots) each.restarts.reset_backoff();
}

void RankSupervisor::restart(const std::vector<int>& replicas, const std::string& victim) {
  for (const int replica : replicas) {
    retire(membership_.slots[membership_.replica(replica).front().id],
           fmt::format("its rows may be what keeps killing {}", victim), Blame::nobody);
  }
}

void RankSupervisor::hold_to_account(RankSlot& slot) {
  const double now = timers_.now();
  RankSlot& first = membership_.team_of(slot).front();
  first.restarts.note_loss(now, now - slot.process.connected_at.value_or(now), first.process.has_served);
}

void RankSupervisor::take_out(RankSlot& slot, std::string cause) {
  if (!slot.is_running()) return;
  slot.process.life = Life::ending;
  slot.process.retired_at = timers_.now();
  slot.process.cause_of_end = std::move(cause);
  outbox_.send(slot.host.value_or(kOwnHost), protocol::Stop{slot.id});
  write_off(slot);
  timers_.review_soon();
}

void RankSupervisor::write_off(RankSlot& slot) {
  links_.forget(slot);
  if (!slot.is_ffn()) requests_.lose_replica(membership_.replica_of(slot));
  slot.activity.extend({});  // it has nothing in hand any more
  ++lost_ranks_;
}

void RankSupervisor::on_exit(RankSlot& slot, const std::string& how) {
  if (slot.process.life == Life::absent) return;
  retire(slot, "", Blame::rank_or_request);
  slot.last_loss = slot.process.cause_of_end.empty() ? how : slot.process.cause_of_end;
  log::warning("lost {}: {}", membership_.name_of(slot), slot.last_loss);
  slot.process = {};
  timers_.review_soon();
}

void RankSupervisor::vacate(HostId host, const std::string& cause, Blame blame) {
  std::vector<RankSlot*> running;
  for (RankSlot& slot : membership_.slots) {
    if (slot.host == host && slot.starts > 0) slot.last_loss = cause;
    if (slot.host == host && slot.is_running()) running.push_back(&slot);
  }
  // A request can kill a whole host, as by taking its memory. That counts once, however many ranks it had.
  std::vector<int> to_restart;
  for (const RankSlot* slot : running) {
    if (blame == Blame::rank_or_request && (slot->is_ffn() ? slot == running.front() : slot->part == 0))
      blame_requests(*slot, to_restart);
  }
  const std::string name = membership_.name_of(host);
  // They are released first, so that nothing is sent to a rank that may yet serve another front end.
  membership_.release(host);
  for (RankSlot* slot : running) write_off(*slot);
  restart(to_restart, name);
  timers_.review_soon();
}

/// The slots stay open for another host.
void RankSupervisor::give_up(std::span<RankSlot> team) {
  log::warning("gave {} up after {} restarts in a row, the --max-restarts", membership_.name_of(team.front()),
               plan_.max_restarts);
  for (RankSlot& slot : team) {
    slot.host.reset();
    slot.gpu.reset();
    slot.restarts = {};
    slot.is_given_up = true;
  }
}

}  // namespace cleave::control
