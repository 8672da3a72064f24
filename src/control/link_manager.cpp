#include "control/link_manager.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/sha256.hpp"
#include "control/link_routes.hpp"
#include "ranks/step_runner.hpp"

namespace cleave::control {
namespace {

// The first backoff lets the report of a crash arrive, which is the usual cause.
constexpr double kFirstBackoffSeconds = 0.05;
constexpr double kMaxBackoffSeconds = 1;
// One or two failures may only mean that a rank at its end was stalled, or has died.
constexpr int kMinTries = 3;
constexpr double kMaxTimeouts = 16;  // the longest stall timeout, in units of --rank-timeout

}  // namespace

LinkManager::LinkManager(const ClusterPlan& plan, const Membership& membership, Timers& timers,
                         Outbox& outbox, std::string secret)
    : plan_(plan), membership_(membership), timers_(timers), outbox_(outbox), secret_(std::move(secret)) {
  // Ids start at a random number, as a rank may still report on the links of an earlier front end.
  std::memcpy(&last_id_, hmac_sha256(secret_, "first link").data(), sizeof last_id_);
}

// An attention rank initiates. Within a replica the lower rank does, as the channel's first slot is its own.
LinkManager::Pair LinkManager::pair_of(const RankSlot& first, const RankSlot& second) {
  const bool first_initiates = first.role == second.role ? first.id < second.id : second.is_ffn();
  return first_initiates ? Pair{first.id, second.id} : Pair{second.id, first.id};
}

bool LinkManager::is_up(const RankSlot& first, const RankSlot& second) const {
  const auto link = links_.find(pair_of(first, second));
  return link != links_.end() && link->second.phase == LinkState::Phase::up;
}

std::vector<std::string> LinkManager::transports_of(const RankSlot& slot) const {
  std::set<std::string> names;
  for (const RankSlot& other : membership_.slots()) {
    const bool is_listed =
        other.role != slot.role || membership_.machine_of(other) != membership_.machine_of(slot);
    if (is_listed && is_up(slot, other)) names.emplace(name_of(links_.at(pair_of(slot, other)).transport));
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> LinkManager::ucx_devices_of(const RankSlot& slot) const {
  std::set<std::string> devices;
  for (const RankSlot& other : membership_.slots()) {
    const auto link = links_.find(pair_of(slot, other));
    if (link != links_.end() && link->second.transport == protocol::Transport::ucx)
      devices.insert(link->second.endpoints[end_of(link->first, slot.id)]);
  }
  devices.erase("");
  return {devices.begin(), devices.end()};
}

std::string LinkManager::describe_stall() const {
  const auto is_waiting = [this](const Side& side) {
    return side.waiting_since && timers_.now() > *side.waiting_since + plan_.rank_timeout_seconds;
  };
  for (const auto& [pair, link] : links_) {
    if (link.timeout_seconds > plan_.rank_timeout_seconds && std::ranges::any_of(link.sides, is_waiting))
      return fmt::format("the link between {} and {} to carry rows",
                         membership_.name_of(membership_.slots()[pair[0]]),
                         membership_.name_of(membership_.slots()[pair[1]]));
  }
  return "";
}

void LinkManager::reconcile() {
  for (const RankSlot& initiator : membership_.slots()) {
    if (initiator.is_ffn() || !initiator.is_loaded()) continue;
    for (const RankSlot& acceptor : membership_.slots()) {
      const Pair pair = {initiator.id, acceptor.id};
      const std::optional<protocol::Transport> transport =
          transport_between(initiator, acceptor, plan_, membership_);
      if (!acceptor.is_loaded() || !transport || pair_of(initiator, acceptor) != pair) continue;
      const LinkState fresh{.transport = *transport,
                            .first_tried_at = timers_.now(),
                            .timeout_seconds = plan_.rank_timeout_seconds};
      LinkState& link = links_.try_emplace(pair, fresh).first->second;
      if (link.phase != LinkState::Phase::idle || !timers_.is_due(link.retry_at)) continue;
      if (transport == protocol::Transport::ucx && !(can_be_reached(initiator) && can_be_reached(acceptor)))
        continue;
      link.phase = LinkState::Phase::opening;
      link.id = ++last_id_;
      open_[link.id] = pair;
      connect(pair, link, /*initiates=*/false);
    }
  }
}

/// Whether a rank listens for UCX. If it does not yet, it is told to.
bool LinkManager::can_be_reached(const RankSlot& slot) {
  const std::string& ip = ucx_ip_of(slot, membership_);
  const RankProcess& process = slot.process;
  if (process.endpoints.ucx_ip == ip) return !process.endpoints.ucx_address.empty();
  if (std::exchange(asked_ucx_ips_[slot.id], ip) != ip) outbox_.command(slot, protocol::Listen{ip});
  return false;
}

std::string LinkManager::address_for(const RankSlot& slot, const RankSlot& peer, const LinkState& link,
                                     bool initiates) const {
  if (link.transport == protocol::Transport::tls)
    return initiates ? link.endpoints[1] : tls_ip_of(slot, peer, membership_);
  const protocol::Endpoints& endpoints = peer.process.endpoints;
  return link.transport == protocol::Transport::ucx ? endpoints.ucx_address : endpoints.mailbox;
}

void LinkManager::connect(const Pair& pair, const LinkState& link, bool initiates) {
  const RankSlot& slot = membership_.slots()[pair[initiates ? 0 : 1]];
  const RankSlot& peer = membership_.slots()[pair[initiates ? 1 : 0]];
  protocol::Connect command{link.id,
                            initiates,
                            link.transport,
                            peer.role,
                            peer.shard,
                            peer.partition,
                            address_for(slot, peer, link, initiates)};
  std::memcpy(command.key.data(), hmac_sha256(secret_, fmt::format("link {}", link.id)).data(),
              command.key.size());
  command.window_bytes = slot.role == peer.role ? ranks::peer_window_bytes(plan_.shape) : plan_.window_bytes;
  command.fabric_peer = peer.id;
  command.is_last_resort = peer.is_ffn() && membership_.machine_of(peer) != membership_.machine_of(slot) &&
                           !membership_.shards_beside(peer, slot).empty();
  outbox_.command(slot, command);
}

std::optional<LinkManager::Pair> LinkManager::find(protocol::LinkId id, const RankSlot& slot) const {
  const auto found = open_.find(id);
  if (found == open_.end() || std::ranges::count(found->second, slot.id) == 0) return std::nullopt;
  return found->second;
}

void LinkManager::handle(const RankSlot& slot, const protocol::LinkEvent& event) {
  using enum protocol::LinkEvent::State;
  const std::optional<Pair> pair = find(event.id, slot);
  if (!pair) return;
  LinkState& link = links_.at(*pair);
  const bool initiates = slot.id == pair->front();
  if (event.state == opened && initiates && link.phase == LinkState::Phase::handshaking) {
    link.endpoints[0] = event.endpoint;
  } else if (event.state == opened && !initiates && link.phase == LinkState::Phase::opening) {
    link.endpoints[1] = event.endpoint;
    link.phase = LinkState::Phase::handshaking;
    connect(*pair, link, /*initiates=*/true);
  } else if (event.state == up && initiates && link.phase == LinkState::Phase::handshaking) {
    link.phase = LinkState::Phase::up;
    if (!link.up_at) last_new_link_at_ = timers_.now();
    link.up_at = timers_.now();
    timers_.reconcile_soon();
  } else {
    fail(*pair, slot.id, event.state == broken ? event.cause : "an end spoke out of turn");
  }
}

void LinkManager::handle(const RankSlot& slot, const protocol::Status& status) {
  for (const auto& [id, sent, received] : status.links) {
    const std::optional<Pair> pair = find(id, slot);
    if (!pair) continue;
    LinkState& link = links_.at(*pair);
    Side& side = link.sides[end_of(*pair, slot.id)];
    side = {sent, received, status.asked_at, received > side.received ? std::nullopt : side.waiting_since};
    watch(*pair, link);
  }
}

/// Stall detection: a link has stalled if both ends, polled long after one sent a message, report that
/// nothing has arrived since. A busy rank answers late, which only delays the verdict.
void LinkManager::watch(const Pair& pair, LinkState& link) {
  const bool is_up = link.phase == LinkState::Phase::up;
  const double timeout = is_up ? link.timeout_seconds : plan_.rank_timeout_seconds;
  const double known_until = std::min(link.sides[0].asked_at, link.sides[1].asked_at);
  for (const int end : {0, 1}) {
    Side& side = link.sides[end];
    if (!side.waiting_since && link.sides[1 - end].sent > side.received) side.waiting_since = timers_.now();
    if (!side.waiting_since || known_until < *side.waiting_since + timeout) continue;
    // If a new link stalls at once, its messages may only be too large for the network.
    const bool is_young = *side.waiting_since < link.up_at.value_or(0) + timeout;
    if (is_up)
      link.timeout_seconds = is_young ? std::min(2 * timeout, kMaxTimeouts * plan_.rank_timeout_seconds)
                                      : plan_.rank_timeout_seconds;
    return fail(pair, pair[0], fmt::format("it has carried nothing for {} s", timeout));
  }
}

void LinkManager::fail(const Pair& pair, protocol::RankId reporter, std::string cause) {
  LinkState& link = links_.at(pair);
  const double now = timers_.now();
  const bool had_settled =
      link.phase == LinkState::Phase::up && now > link.up_at.value_or(now) + plan_.rank_timeout_seconds;
  link.failures = had_settled ? 1 : link.failures + 1;
  link.retry_at =
      now + std::min(std::ldexp(kFirstBackoffSeconds, std::min(link.failures, 64) - 1), kMaxBackoffSeconds);
  // While other links still come up, this one may only be waiting for a free port.
  const double idle_since = std::max(link.first_tried_at, last_new_link_at_);
  const bool has_never_worked =
      !link.up_at && link.failures >= kMinTries && now >= idle_since + plan_.rank_timeout_seconds;
  const int end = link.transport == protocol::Transport::tls ? 1 : end_of(pair, reporter);
  faults_.push_back({reporter, pair[0] + pair[1] - reporter, std::move(cause), link.failures,
                     link.up_at.has_value(), has_never_worked, link.transport, link.endpoints[end]});
  close(pair, link);
}

void LinkManager::close(const Pair& pair, LinkState& link) {
  if (open_.erase(link.id) == 0) return;
  for (const protocol::RankId rank : pair)
    outbox_.command(membership_.slots()[rank], protocol::Disconnect{link.id});
  link.phase = LinkState::Phase::idle;
  link.sides = {};
  timers_.reconcile_soon();
}

void LinkManager::forget(const RankSlot& slot) {
  asked_ucx_ips_.erase(slot.id);
  for (const RankSlot& other : membership_.slots()) {
    if (auto link = links_.extract(pair_of(slot, other))) close(link.key(), link.mapped());
  }
  std::erase_if(faults_,
                [&](const Fault& fault) { return fault.reporter == slot.id || fault.other == slot.id; });
}

}  // namespace cleave::control
