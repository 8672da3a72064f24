// Reconciliation: after each change and at every heartbeat, the coordinator applies its timeouts, and starts
// whatever rank or link is missing.
#include <algorithm>
#include <bit>

#include "base/log.hpp"
#include "control/coordinator.hpp"
#include "control/deployment.hpp"
#include "control/model_digest.hpp"
#include "transport/link.hpp"

namespace cleave::control {
namespace {

// A new process may be slow to send its first message, however short the --rank-timeout.
constexpr double kMinStartSeconds = 10;
// Large weights take a while to free, but a process that waits for a dead disk never ends.
constexpr double kMaxExitSeconds = 60;

Error end_of_fabric(std::string_view cause) {
  return Error("the NVSHMEM group has ended, as its members are fixed at the start: {}", cause);
}

/// " over TLS at 10.0.0.2:20000", or " over UCX on tcp/eth0". Empty for a link that is not over a network.
std::string describe_route(const LinkManager::Fault& fault) {
  const bool is_tls = fault.transport == protocol::Transport::tls;
  if (!is_tls && fault.transport != protocol::Transport::ucx) return "";
  const std::string route = is_tls ? " over TLS" : " over UCX";
  return fault.endpoint.empty() ? route : route + (is_tls ? " at " : " on ") + fault.endpoint;
}

std::string advice_for(const LinkManager::Fault& fault) {
  if (describe_route(fault).empty()) return "";
  const std::string ports = "; let the machines reach each other's ports, which UCX_TCP_PORT_RANGE bounds";
  return fault.transport == protocol::Transport::tls ? ports : ports + ", or choose with UCX_NET_DEVICES";
}

}  // namespace

void Coordinator::advance() {
  if (!fatal_cause_.empty()) throw Error("{}", fatal_cause_);
  while (timers_.begin_reconcile()) reconcile();
  admit_pending_joins();
  if (has_started_ && !holds_new_requests_)
    requests_.assign_replicas([this](int replica) { return replicas_[replica].is_available; });
}

void Coordinator::reconcile() {
  const double period = protocol::heartbeat_period_seconds(plan_.rank_timeout_seconds);
  if (timers_.is_due(polled_at_ + period)) {
    for (const auto& [id, host] : membership_.hosts())
      outbox_.send(id, protocol::Heartbeat{static_cast<std::int64_t>(timers_.now() * 1e6)});
    for (const JoinRequest& join : pending_joins_) outbox_.send(join.id, protocol::Heartbeat{});
    poll_ranks();
    timers_.reconcile_by(polled_at_ + period);
  }
  reconcile_experts();
  reconcile_hosts();
  reconcile_ranks();
  reconcile_links();
  reconcile_replicas();
  if (has_started_) {
    reconcile_outage();
  } else {
    reconcile_start();
  }
}

/// A host that has no experts, and can get none, is told why.
void Coordinator::reconcile_experts() {
  if (!settings_ || !has_started_ || !membership_.can_move_experts()) return;
  mover_.reconcile(*settings_, is_draining_);
  for (const auto& [rank, cause] : mover_.take_refusals()) {
    const RankSlot& refused = membership_.slots()[rank];
    const auto is_of_use = [&](const RankSlot& slot) {
      return slot.host == refused.host &&
             (slot.awaits_share || membership_.partition_bytes(slot.partition) > 0);
    };
    if (refused.host.value_or(kOwnHost) != kOwnHost && std::ranges::none_of(membership_.slots(), is_of_use))
      dismiss(refused.host.value_or(kOwnHost), cause, cause);
  }
}

void Coordinator::reconcile_hosts() {
  std::vector<HostId> remote;
  for (const auto& [id, host] : membership_.hosts()) {
    if (id != kOwnHost) remote.push_back(id);
  }
  holds_new_requests_ = false;
  for (const HostId id : remote) {
    const Host& host = membership_.hosts().at(id);
    const bool hands_over = host.leaves_by && mover_.needs(id);
    if (hands_over) membership_.extend_drain(id, timers_.now() + plan_.rank_timeout_seconds);
    const bool is_in_grace = host.leaves_by && !timers_.is_due(*host.leaves_by);
    const auto saves_there = [&](const RankSlot& slot) {
      return slot.host == id && has_unsaved_entries(slot);
    };
    if (timers_.now() - host.heard_at > plan_.rank_timeout_seconds) {
      lose_host(id,
                fmt::format("it has been silent for {} s, the --rank-timeout", plan_.rank_timeout_seconds));
    } else if (!membership_.has_slots(id)) {
      dismiss(id, "its ranks were lost too often. " + readiness_.describe_given_up(), "");
    } else if (hands_over) {
      continue;
    } else if (is_in_grace && is_needed(id)) {
      holds_new_requests_ = true;
    } else if (host.leaves_by && !(is_in_grace && std::ranges::any_of(membership_.slots(), saves_there))) {
      log::info("{} has left, with {}", membership_.name_of(id), membership_.ranks_of(id));
      dismiss(id, "", membership_.name_of(id) + " has left");
    }
  }
}

/// Whether requests are running that could go on with a host that is leaving, but not without such hosts.
bool Coordinator::is_needed(HostId host) const {
  const auto stays = [&](const RankSlot& slot) {
    return slot.host != host && !membership_.host_of(slot).leaves_by;
  };
  bool can_serve = false;
  for (int replica = 0; replica < membership_.replicas(); ++replica) {
    if (readiness_.can_serve(replica, stays)) return false;
    can_serve |= readiness_.can_serve(replica, any_slot);
  }
  return can_serve && requests_.has_placed();
}

/// Any shard of a replica holds a part of them.
bool Coordinator::has_unsaved_entries(const RankSlot& slot) const {
  return membership_.restart_group(slot).front().process.unsaved.has_entries;
}

void Coordinator::reconcile_ranks() {
  for (const RankSlot& slot : membership_.slots()) {
    const RankProcess& process = slot.process;
    if (process.state == RankState::stopping && timers_.is_due(process.entered_at + kMaxExitSeconds))
      supervisor_.on_exit(slot, "it was killed, and its process lingers");
    if (!slot.is_running()) continue;
    const double timeout =
        std::max(plan_.rank_timeout_seconds, process.state == RankState::starting ? kMinStartSeconds : 0);
    if (process.silent_seconds > timeout) {
      supervisor_.kill(
          slot,
          fmt::format("it (pid {}) was silent for {} s, the --rank-timeout", process.endpoints.pid, timeout),
          RankSupervisor::Blame::rank_or_request);
    } else if (has_started_ && !slot.is_loaded() &&
               timers_.is_due(process.entered_at + plan_.startup_timeout_seconds)) {
      supervisor_.kill(
          slot, fmt::format("it did not load in {} s, the --startup-timeout", plan_.startup_timeout_seconds),
          RankSupervisor::Blame::rank_or_request);
    } else if (process.leaves_at && !is_draining_ && !membership_.host_of(slot).leaves_by &&
               timers_.is_due(*process.leaves_at + (has_unsaved_entries(slot) ? timeout : 0))) {
      supervisor_.kill(slot, "it was told to stop, and handed over its work", RankSupervisor::Blame::nobody);
    }
  }

  if (plan_.has_fabric()) check_fabric();

  if (!settings_) reconcile_deployment();
  if (settings_) supervisor_.reconcile(*settings_);
}

/// If the hosts of an earlier front end come back with experts that had moved, those stay where they are.
void Coordinator::reconcile_deployment() {
  const auto has_known_machine = [](const auto& host) { return host.second.machine.has_value(); };
  if (!std::ranges::all_of(membership_.hosts(), has_known_machine)) return;
  if (membership_.can_resume()) {
    const ClusterPlan whole = plan_;
    try {
      settings_ = deploy(plan_, membership_);
      log::info("the experts stay where the last front end had moved them");
    } catch (const Error& error) {
      log::info("the experts cannot stay where they are: {}", error.what());
      plan_ = whole;
      membership_.set_placement({});
      membership_.forget_former_placement();
    }
  }
  const auto has_just_joined = [this](const auto& host) {
    return !timers_.is_due(host.second.joined_at + plan_.rank_timeout_seconds);
  };
  if (!settings_ && membership_.is_full() &&
      !(membership_.former_placement() && std::ranges::any_of(membership_.hosts(), has_just_joined))) {
    membership_.forget_former_placement();
    settings_ = deploy(plan_, membership_);
  }
  if (settings_) stats_.expert_load.resize(plan_.shape.layers.size());
}

/// A rank that is stopping is waited for, so that its host can report its exit status.
void Coordinator::check_fabric() const {
  for (const RankSlot& slot : membership_.slots()) {
    if (settings_ && (!slot.host || (slot.starts > 0 && slot.process.state == RankState::absent))) {
      throw end_of_fabric(fmt::format("{} was lost: {}", membership_.name_of(slot),
                                      slot.last_loss.empty() ? "its host has gone" : slot.last_loss));
    }
  }
}

void Coordinator::reconcile_links() {
  for (const LinkManager::Fault& fault : links_.take_faults()) {
    const RankSlot& reporter = membership_.slots()[fault.reporter];
    const RankSlot& other = membership_.slots()[fault.other];
    const std::string text =
        fmt::format("the link between {} and {}{} failed: {}", membership_.name_of(reporter),
                    membership_.name_of(other), describe_route(fault), fault.cause);
    const bool may_be_a_death = fault.cause == transport::Link::kOtherEndGone;
    const bool is_among_shards = reporter.role == other.role;
    if (is_among_shards && fault.has_been_up) {  // what was in flight is lost, and the shards are out of step
      supervisor_.kill(other, may_be_a_death ? "" : text, RankSupervisor::Blame::rank_or_request);
    } else if (plan_.has_fabric() && !is_among_shards) {
      throw end_of_fabric(text);
    } else if (!has_started_ && fault.has_never_worked) {
      throw Error("{} cannot reach {}{}: {}{}", membership_.name_of(reporter), membership_.name_of(other),
                  describe_route(fault), fault.cause, advice_for(fault));
    } else if (std::has_single_bit<unsigned>(fault.in_a_row) && (!may_be_a_death || fault.in_a_row > 2)) {
      log::warning("{}", text);
    }
  }
  links_.reconcile();
  for (const RankSlot& slot : membership_.slots()) {
    if (slot.process.connected_at || !readiness_.is_connected(slot)) continue;
    membership_.record_connected(slot.id, timers_.now());
    if (has_started_) log::info("{} is ready", membership_.name_of(slot));
  }
}

/// A replica that cannot reach an expert keeps its requests for a while, as most such outages are brief, or
/// hit every replica.
void Coordinator::reconcile_replicas() {
  for (int index = 0; index < std::ssize(replicas_); ++index)
    replicas_[index].is_available = readiness_.can_serve(index, any_slot);
  const bool is_any_available = std::ranges::any_of(replicas_, &Replica::is_available);
  for (int index = 0; index < std::ssize(replicas_); ++index) {
    std::optional<double>& since = replicas_[index].unavailable_since;
    since = is_any_available && !replicas_[index].is_available ? std::optional(since.value_or(timers_.now()))
                                                               : std::nullopt;
    if (since && timers_.is_due(*since + plan_.rank_timeout_seconds)) requests_.requeue_all(index);
  }
}

void Coordinator::reconcile_start() {
  if (const std::string given_up = readiness_.describe_given_up(); !given_up.empty())
    throw Error("cannot start: {}", given_up);
  has_started_ = std::ranges::all_of(membership_.slots(), [this](const RankSlot& slot) {
    return !membership_.is_needed_to_start(slot) || readiness_.is_connected(slot);
  });
  if (has_started_ && plan_.settings.prefix_caching) {
    requests_.router().expect_caches(cache_size_.pages, plan_.shape.cache.page_tokens);
    requests_.set_model_digest(model_digest(plan_.settings, weights_, membership_));
  }
  if (!has_started_ && timers_.is_due(plan_.startup_timeout_seconds))
    throw Error("waited {} s, the --startup-timeout, for {}", plan_.startup_timeout_seconds,
                readiness_.awaited());
}

void Coordinator::reconcile_outage() {
  const std::string stall = is_ready() ? links_.describe_stall() : "";
  is_in_outage_ = is_ready() ? !stall.empty() : !readiness_.is_recovering() && !mover_.is_loading();
  if (readiness_.needs_new_host() && !mover_.is_loading()) {
    if (!plan_.listens()) throw Error("cannot serve again: {}", readiness_.describe_given_up());
    if (is_draining_) requests_.fail_all("the server is shutting down, and cannot wait for " + awaited());
  }
  if (!is_in_outage_) return;
  requests_.expire(plan_.recovery_timeout_seconds, [&] {
    return fmt::format("waited {} s, the --recovery-timeout, for {}", plan_.recovery_timeout_seconds,
                       stall + awaited());
  });
}

}  // namespace cleave::control
