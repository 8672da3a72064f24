// How events change Membership's records. membership.cpp has the choice of slots, and the queries.
#include <algorithm>
#include <utility>

#include "control/membership.hpp"

namespace cleave::control {

RankProcess& Membership::transition(protocol::RankId id, RankEvent event) {
  RankSlot& slot = slots_[id];
  const std::optional<RankState> next = next_state(slot.process.state, event);
  if (!next) throw Error("it spoke out of turn");
  if (*next == RankState::absent || *next == RankState::starting) slot.process = {};
  slot.process.state = *next;
  if (!slot.is_running()) slot.activity.extend({});  // its gauges drop to zero, and its counters stay
  return slot.process;
}

void Membership::on_spawned(protocol::RankId id, double now) {
  RankProcess& process = transition(id, RankEvent::spawned);
  process.entered_at = now;
  process.sent_version = process.placed_version = placement_for(slots_[id]).version();
  slots_[id].is_given_up = slots_[id].takes_no_experts = false;
  ++slots_[id].starts;
}

void Membership::on_announced(protocol::RankId id, protocol::Endpoints endpoints) {
  transition(id, RankEvent::announced).endpoints = std::move(endpoints);
}

void Membership::on_verified(protocol::RankId id, protocol::Loaded loaded) {
  transition(id, RankEvent::verified).loaded = std::move(loaded);
}

void Membership::on_killed(protocol::RankId id, std::string cause, double now) {
  RankProcess& process = transition(id, RankEvent::killed);
  process.entered_at = now;
  process.kill_cause = std::move(cause);
}

void Membership::on_exited(protocol::RankId id, const std::string& how) {
  const std::string cause = slots_[id].process.kill_cause;
  transition(id, RankEvent::exited);
  slots_[id].last_loss = cause.empty() ? how : cause;
}

void Membership::record_report(protocol::RankId id, const protocol::Report& report, double now) {
  RankSlot& slot = slots_[id];
  RankProcess& process = slot.process;
  process.silent_seconds = 0;
  if (const auto* status = std::get_if<protocol::Status>(&report)) {
    slot.activity.extend(status->activity);
    process.answered_at = status->asked_at;
    // The first message on each link is only its handshake.
    for (const auto& link : status->links) process.has_served |= slot.is_ffn() && link.sent > 1;
  } else if (const auto* updates = std::get_if<protocol::Updates>(&report)) {
    process.has_served |= slot.is_leader() && updates->ends_step;
  } else if (const auto* unsaved = std::get_if<protocol::Unsaved>(&report)) {
    process.unsaved = *unsaved;
  } else if (std::holds_alternative<protocol::Leaving>(report)) {
    // A signal to a whole job may reach a rank a moment before it reaches its host, which then decides.
    constexpr double kGraceSeconds = 0.25;
    process.leaves_at = now + kGraceSeconds;
  }
}

void Membership::record_crash(protocol::RankId id, double now) {
  RankSlot& first = slots_[restart_group(slots_[id]).front().id];
  first.restarts.record_loss(now, now - slots_[id].process.connected_at.value_or(now),
                             first.process.has_served);
  first.last_crashed_host = slots_[id].host;
}

void Membership::reset_backoffs() {
  for (RankSlot& slot : slots_) slot.restarts.reset_backoff();
}

void Membership::vacate(RankSlot& slot) {
  transition(slot.id, RankEvent::host_lost);
  slot.host.reset();
  slot.gpu.reset();
  slot.awaits_share = false;
  slot.most_expert_bytes = 0;
  // Its experts may need a taker, so those whose loads have failed get another try.
  for (RankSlot& other : slots_) other.takes_no_experts = false;
  slots_[restart_group(slot).front().id].restarts = {};  // the next host starts with a clean record
}

void Membership::give_up(const RankSlot& first) {
  for (const RankSlot& slot : restart_group(first)) {
    if (slot.host != first.last_crashed_host) continue;
    vacate(slots_[slot.id]);
    slots_[slot.id].is_given_up = true;
  }
}

void Membership::release(HostId id, const std::string& cause) {
  for (RankSlot& slot : slots_) {
    if (slot.host != id) continue;
    if (slot.starts > 0) slot.last_loss = cause;
    vacate(slot);
  }
  hosts_.erase(id);
}

void Membership::record_host_message(HostId id, double now) {
  const double gap = now - std::exchange(hosts_.at(id).heard_at, now);
  if (gap == 0) return;
  const double seconds = std::min(gap, 2 * protocol::heartbeat_period_seconds(plan_.rank_timeout_seconds));
  for (RankSlot& slot : slots_) {
    if (slot.host == id) slot.process.silent_seconds += seconds;
  }
}

void Membership::record_echo(HostId id, double sent_at) {
  hosts_.at(id).echoed_at = std::max(hosts_.at(id).echoed_at, sent_at);
}

void Membership::begin_drain(HostId id, double deadline) {
  if (!hosts_.at(id).leaves_by) hosts_.at(id).leaves_by = deadline;
}

}  // namespace cleave::control
