// How the coordinator handles messages. Timeouts and repairs are in coordinator_reconcile.cpp.
#include "control/coordinator.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "control/deployment.hpp"
#include "control/link_routes.hpp"

namespace cleave::control {

Coordinator::Coordinator(const ClusterPlan& plan, const protocol::HostFacts& own_host, std::string secret,
                         Observer observer, WeightLedger::ReferenceHasher reference)
    : plan_(plan),
      observer_(std::move(observer)),
      membership_(plan_, own_host),
      links_(plan_, membership_, timers_, outbox_, std::move(secret)),
      requests_(plan.replicas, plan.shape.vocab_size,
                [this](int replica, const protocol::Command& command) {
                  outbox_.command(membership_.replica(replica).front(), command);
                }),
      supervisor_(plan_, membership_, timers_, outbox_, links_, requests_),
      readiness_(plan_, membership_, timers_, links_),
      mover_(plan_, membership_, readiness_, timers_, outbox_),
      weights_(std::move(reference)),
      replicas_(plan.replicas) {
  for (const placement::ExpertLayer& layer : plan.shape.layers) {
    // The counts of a hash-routed layer would reveal the prompts.
    const bool is_counted = layer.routes_per_token < layer.experts && !layer.routes_by_token;
    stats_.expert_load.emplace_back(is_counted ? layer.experts : 0);
  }
}

void Coordinator::admit(HostId id, const protocol::Offer& offer, const std::string& front_end_ip) {
  // A host may reconnect before we notice that its old connection is dead.
  const auto former = std::ranges::find(membership_.hosts(), offer.host.probe_socket,
                                        [](const auto& host) { return host.second.probe_socket; });
  if (former != membership_.hosts().end() && former->first != kOwnHost)
    lose_host(former->first, "it has called again");
  pending_joins_.push_back({id, offer, front_end_ip, timers_.now()});
  admit_pending_joins();
}

void Coordinator::admit_pending_joins() {
  for (JoinRequest& join : std::exchange(pending_joins_, {})) {
    if (must_wait(join)) {
      pending_joins_.push_back(std::move(join));
    } else {
      admit_host(join);
    }
  }
}

/// Shares are taken from a cluster that serves. A host that had one leaves the vacancies to their owners for
/// a while, as those are reconnecting too.
bool Coordinator::waits_for_start(const JoinRequest& join) const {
  const protocol::Offer& offer = join.offer;
  const int planned = plan_.settings.ffn_ranks;
  if (has_started_ || offer.role != Role::ffn || planned == 0 || plan_.is_on_gpu(Role::ffn)) return false;
  if (offer.placement && !settings_) return false;  // it may let the cluster resume
  const std::vector<int>& former = offer.cached_partitions;
  const bool had_share = !former.empty() && std::ranges::min(former) >= planned;
  if (membership_.vacancies(Role::ffn) == 0) return had_share || offer.takes_share;
  return had_share && timers_.now() < join.since + plan_.rank_timeout_seconds;
}

/// A replacement may come before the host that it replaces has left, or is known to be lost. Only an echo
/// shows that a host is still there, as any other message may have been on its way.
bool Coordinator::must_wait(const JoinRequest& join) const {
  const protocol::Offer& offer = join.offer;
  if (waits_for_start(join)) return true;
  if (membership_.has_room_for(offer)) return false;
  return std::ranges::any_of(membership_.slots(), [&](const RankSlot& slot) {
    const Host& host = membership_.host_of(slot);
    const bool is_remote = slot.host.value_or(kOwnHost) != kOwnHost;
    return slot.role == offer.role && is_remote && (host.leaves_by || host.echoed_at < join.since);
  });
}

void Coordinator::admit_host(const JoinRequest& join) {
  const auto& [id, offer, front_end_ip, since] = join;
  Host host{offer.host};
  host.front_end_ip = front_end_ip;
  host.joined_at = host.heard_at = timers_.now();
  host.echoed_at = since;
  // The first probe socket that it can reach tells which machine it is on. Its own is among them.
  std::map<HostId, std::string> sockets = {{id, host.probe_socket}};
  for (const auto& [other, facts] : membership_.hosts()) sockets[other] = facts.probe_socket;
  protocol::Probe probe;
  for (const auto& [other, probe_socket] : sockets) {
    host.probed.push_back(other);
    probe.sockets.push_back(probe_socket);
  }
  try {
    membership_.admit(id, std::move(host), offer);
  } catch (const Error& error) {
    return refuse(id, offer, error.what());
  }
  outbox_.send(id, std::move(probe));
}

void Coordinator::refuse(HostId host, const protocol::Offer& offer, const std::string& cause) {
  log::warning("refused {} ({}): {}", offer.host.name, offer.host.ip, cause);
  outbox_.send(host, protocol::Shutdown{cause});
  outbox_.hang_up(host);
}

/// Once a host's machine is known, its memory and links can be checked.
void Coordinator::locate_host(HostId id, const protocol::ProbeResult& result) {
  const Host& host = membership_.hosts().at(id);
  if (host.machine) throw Error("it spoke out of turn");
  if (result.index < 0 || result.index >= std::ssize(host.probed))
    throw Error("it cannot reach its own Unix socket");
  const HostId neighbour = host.probed[result.index];
  const auto found = membership_.hosts().find(neighbour);
  membership_.set_machine(
      id, found == membership_.hosts().end() ? neighbour : found->second.machine.value_or(neighbour));
  try {
    if (settings_) deploy_late_host(id, plan_, *settings_, membership_);
  } catch (const Error& error) {
    log::warning("refused {}: {}", membership_.name_of(id), error.what());
    return dismiss(id, error.what(), error.what());
  }
  // Our ranks are to be found where the first other machine found us.
  if (host.machine != kOwnHost && !std::exchange(has_own_ip_, true))
    membership_.set_own_ip(host.front_end_ip);

  log::info("{} joined with {}", membership_.name_of(id), membership_.ranks_of(id));
  log_unused_rdma(id, plan_, membership_);
  protocol::Admission admission{membership_.ranks_of(id)};
  for (const RankSlot& slot : membership_.slots()) {
    if (slot.host == id) admission.partitions.push_back(slot.is_ffn() ? slot.partition : slot.shard);
  }
  outbox_.send(id, std::move(admission));
  timers_.reconcile_soon();
}

void Coordinator::lose_host(HostId host, const std::string& cause) {
  if (std::erase_if(pending_joins_, [&](const JoinRequest& each) { return each.id == host; }) > 0)
    outbox_.hang_up(host);
  if (!membership_.hosts().contains(host)) return;
  log::warning("lost {}, with {}: {}", membership_.name_of(host), membership_.ranks_of(host), cause);
  outbox_.hang_up(host);
  supervisor_.on_host_lost(host, fmt::format("{} was lost, as {}", membership_.name_of(host), cause),
                           RankSupervisor::Blame::rank_or_request);
}

/// Unlike a host that is lost, it will not reconnect.
void Coordinator::dismiss(HostId host, const std::string& shutdown_cause, const std::string& cause) {
  outbox_.send(host, protocol::Shutdown{shutdown_cause});
  outbox_.hang_up(host);
  supervisor_.on_host_lost(host, cause, RankSupervisor::Blame::nobody);
}

void Coordinator::handle(HostId host, const protocol::HostMessage& message) {
  if (std::holds_alternative<protocol::Leaving>(message) &&
      std::erase_if(pending_joins_, [&](const JoinRequest& join) { return join.id == host; }) > 0) {
    outbox_.send(host, protocol::Shutdown{});
    outbox_.hang_up(host);
  }
  if (!membership_.hosts().contains(host)) return;
  membership_.record_host_message(host, timers_.now());
  try {
    if (const auto* relay = std::get_if<protocol::Relay>(&message)) {
      if (relay->rank < 0 || relay->rank >= std::ssize(membership_.slots()) ||
          membership_.slots()[relay->rank].host != host)
        throw Error("it spoke for a rank that it does not have");
      handle_report(membership_.slots()[relay->rank], relay->message);
    } else if (const auto* result = std::get_if<protocol::ProbeResult>(&message)) {
      locate_host(host, *result);
    } else if (std::holds_alternative<protocol::Leaving>(message)) {
      membership_.begin_drain(host, timers_.now() + plan_.rank_timeout_seconds);
      timers_.reconcile_soon();
    } else if (const auto* echo = std::get_if<protocol::Heartbeat>(&message)) {
      membership_.record_echo(host, static_cast<double>(echo->microseconds) / 1e6);
    } else {
      throw Error("it spoke out of turn");
    }
  } catch (const Error& error) {
    if (host != kOwnHost) lose_host(host, error.what());
  }
}

void Coordinator::elapse(double seconds) {
  timers_.elapse(seconds);
  membership_.record_host_message(kOwnHost, timers_.now());
  if (is_in_outage_) requests_.record_outage(seconds);
}

void Coordinator::handle_report(const RankSlot& slot, std::string_view message) {
  try {
    protocol::Report report = protocol::decode_report(message);
    if (!slot.is_running() && !std::holds_alternative<protocol::Ended>(report)) return;
    membership_.record_report(slot.id, report, timers_.now());
    if (observer_) observer_(slot, report);
    std::visit([&](auto& kind) { on(slot, std::move(kind)); }, report);
  } catch (const Error& error) {
    supervisor_.kill(slot, error.what(), RankSupervisor::Blame::rank_or_request);
  }
}

void Coordinator::on(const RankSlot& slot, protocol::Endpoints endpoints) {
  membership_.on_announced(slot.id, std::move(endpoints));
  timers_.reconcile_soon();
}

void Coordinator::on(const RankSlot& slot, protocol::Loaded loaded) {
  if (slot.process.state != RankState::loading) throw Error("it spoke out of turn");
  if (!slot.is_ffn()) {
    const int context = loaded.cache.max_model_len;
    if (context < 1 || context > plan_.shape.max_positions ||
        (has_started_ && context != cache_size_.max_model_len))
      throw Error("its context of {} tokens is not the cluster's", context);
    if (slot.is_leader()) cache_size_ = loaded.cache;
  }
  const bool has_overruled =
      !has_started_ && weights_.record(loaded, membership_.name_of(slot.host.value_or(kOwnHost)));
  if (check_weights(slot, loaded)) {
    membership_.on_verified(slot.id, std::move(loaded));
    poll(slot);
  }
  for (const RankSlot& other : membership_.slots()) {
    if (has_overruled && other.is_loaded()) check_weights(other, other.process.loaded);
  }
  timers_.reconcile_soon();
}

void Coordinator::on(const RankSlot& slot, protocol::LateWeights late) {
  if (slot.is_ffn() || !slot.is_loaded()) throw Error("it spoke out of turn");
  const protocol::Loaded loaded{.path = slot.process.loaded.path, .weights = std::move(late.weights)};
  outbox_.command(slot, protocol::WeightsVerdict{weights_.refusal_of(loaded, has_started_)});
}

void Coordinator::on(const RankSlot& slot, protocol::Placed placed) {
  if (!slot.is_loaded() || placed.version > slot.process.sent_version) throw Error("it spoke out of turn");
  if (placed.version < slot.process.sent_version) return;  // the next answer has its weights too
  const protocol::Loaded loaded{.path = slot.process.loaded.path, .weights = std::move(placed.weights)};
  const std::string refusal =
      placed.failure.empty() ? weights_.refusal_of(loaded, has_started_) : placed.failure;
  if (refusal.empty()) {
    membership_.record_placed(slot.id, placed.version);
  } else if (slot.is_ffn()) {
    mover_.refuse(slot, refusal);
  } else {
    throw Error("{}", refusal);
  }
  timers_.reconcile_soon();
}

bool Coordinator::check_weights(const RankSlot& slot, const protocol::Loaded& loaded) {
  const std::string refusal = weights_.refusal_of(loaded, has_started_);
  if (refusal.empty()) return true;
  const HostId host = slot.host.value_or(kOwnHost);
  // Its other ranks may have loaded before a file changed, and be the last to hold the right bytes.
  const bool has_sound_ranks =
      has_started_ && std::ranges::any_of(membership_.slots(), [&](const RankSlot& other) {
        return other.host == host && other.is_loaded();
      });
  if (host != kOwnHost && !has_sound_ranks) {
    log::warning("refused {}: {}", membership_.name_of(host), refusal);
    dismiss(host, refusal, refusal);
  } else {
    on(slot, protocol::Failure{refusal});
  }
  return false;
}

void Coordinator::on(const RankSlot& slot, const protocol::Status& status) {
  for (const auto& [layer, expert, routes] : status.experts) {
    if (layer < 0 || layer >= std::ssize(stats_.expert_load) || expert < 0) throw Error("it named no expert");
    if (expert < std::ssize(stats_.expert_load[layer])) stats_.expert_load[layer][expert] += routes;
  }
  stats_.ffn_failovers += status.failovers;
  links_.handle(slot, status);
}

void Coordinator::on(const RankSlot& slot, protocol::Updates updates) {
  if (!slot.is_leader()) throw Error("it spoke of requests, which it cannot have");
  requests_.handle(membership_.replica_of(slot), std::move(updates));
  if (holds_new_requests_) timers_.reconcile_soon();
}

void Coordinator::on(const RankSlot& slot, protocol::Unsaved /*unsaved*/) {
  for (const RankSlot& shard : membership_.restart_group(slot)) {
    if (shard.process.leaves_at || membership_.host_of(shard).leaves_by) timers_.reconcile_soon();
  }
}

bool Coordinator::is_saving() const {
  return std::ranges::any_of(membership_.slots(), [this](const RankSlot& slot) {
    return slot.is_leader() && replicas_[membership_.replica_of(slot)].is_available &&
           slot.process.unsaved != protocol::Unsaved{};
  });
}

// A failure at start-up, such as unreadable weights, would only repeat, so it ends the cluster.
void Coordinator::on(const RankSlot& slot, const protocol::Failure& failure) {
  if (!has_started_ && !failure.cause.empty() && fatal_cause_.empty())
    fatal_cause_ = fmt::format("{}: {}", membership_.name_of(slot), failure.cause);
  supervisor_.kill(slot, failure.cause, RankSupervisor::Blame::rank_or_request);
}

void Coordinator::poll(const RankSlot& slot) {
  outbox_.command(slot, protocol::Poll{timers_.now(), plan_.trace_file.has_value()});
}

void Coordinator::poll_ranks() {
  polled_at_ = timers_.now();
  for (const RankSlot& slot : membership_.slots()) poll(slot);
}

bool Coordinator::is_up_to_date() const {
  return std::ranges::none_of(membership_.slots(), [this](const RankSlot& slot) {
    return slot.is_loaded() && slot.process.answered_at < polled_at_;
  });
}

bool Coordinator::is_ready() const {
  return has_started_ && std::ranges::any_of(replicas_, &Replica::is_available);
}

std::vector<RankStatus> Coordinator::ranks() const {
  std::vector<RankStatus> statuses;
  for (int replica = 0; replica < membership_.replicas(); ++replica) {
    for (const RankSlot& slot : membership_.replica(replica)) {
      RankStatus& status = statuses.emplace_back(readiness_.status_of(slot, replicas_[replica].is_available));
      status.replica = replica;
      status.requests = requests_.router().load(replica).requests;
      status.queued_tokens = requests_.router().load(replica).queued_tokens;
    }
  }
  for (const RankSlot& slot : membership_.slots()) {
    if (slot.is_ffn() && (slot.host || membership_.is_awaited(slot)))
      statuses.push_back(readiness_.status_of(slot, true));
  }
  return statuses;
}

EngineStats Coordinator::stats() const {
  EngineStats stats = stats_;
  stats.replayed_requests = requests_.replays();
  stats.placement_version = membership_.has_placement() ? membership_.placement().version() : 0;
  stats.lost_ranks = supervisor_.lost_ranks();
  stats.unplaced_requests = requests_.unplaced();
  return stats;
}

}  // namespace cleave::control
