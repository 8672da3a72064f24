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

// The first pause lets the news of a death arrive, which is the usual cause.
constexpr double kFirstPauseSeconds = 0.05;
constexpr double kLongestPauseSeconds = 1;
// One or two failures may only mean that a rank at its end was stalled, or has died.
constexpr int kLeastTries = 3;
constexpr double kMaxTimeouts = 16;  // that a link is given for one message

}  // namespace

LinkManager::LinkManager(const planning::ClusterPlan& plan, Membership& membership, Timers& timers,
                         Outbox& outbox, std::string secret)
    : plan_(plan), membership_(membership), timers_(timers), outbox_(outbox), secret_(std::move(secret)) {
  // A rank may still be speaking of the links of an earlier front end.
  std::memcpy(&last_id_, hmac_sha256(secret_, "first link").data(), sizeof last_id_);
}

// Among a replica's ranks the lower asks, as the first slot is its own.
LinkManager::Pair LinkManager::pair_of(const RankSlot& first, const RankSlot& second) {
  const bool first_asks = first.role == second.role ? first.id < second.id : second.is_ffn();
  return first_asks ? Pair{first.id, second.id} : Pair{second.id, first.id};
}

bool LinkManager::is_up(const RankSlot& first, const RankSlot& second) const {
  const auto wire = wires_.find(pair_of(first, second));
  return wire != wires_.end() && wire->second.phase == Wire::Phase::up;
}

std::vector<std::string> LinkManager::transports_of(const RankSlot& slot) const {
  std::set<std::string> names;
  for (const RankSlot& other : membership_.slots) {
    if (other.role != slot.role && is_up(slot, other))
      names.emplace(name_of(wires_.at(pair_of(slot, other)).transport));
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> LinkManager::ucx_devices_of(const RankSlot& slot) const {
  std::set<std::string> devices;
  for (const RankSlot& other : membership_.slots) {
    const auto wire = wires_.find(pair_of(slot, other));
    if (wire != wires_.end() && wire->second.transport == protocol::Transport::ucx)
      devices.insert(wire->second.endpoints[end_of(wire->first, slot.id)]);
  }
  devices.erase("");
  return {devices.begin(), devices.end()};
}

std::string LinkManager::describe_stall() const {
  const auto is_deprived = [this](const Side& side) {
    return side.deprived_since && timers_.now() > *side.deprived_since + plan_.rank_timeout_seconds;
  };
  for (const auto& [pair, wire] : wires_) {
    if (wire.patience_seconds > plan_.rank_timeout_seconds && std::ranges::any_of(wire.sides, is_deprived))
      return fmt::format("the link between {} and {} to carry rows",
                         membership_.name_of(membership_.slots[pair[0]]),
                         membership_.name_of(membership_.slots[pair[1]]));
  }
  return "";
}

void LinkManager::review() {
  for (RankSlot& asker : membership_.slots) {
    if (asker.is_ffn() || !asker.is_loaded()) continue;
    for (RankSlot& answerer : membership_.slots) {
      const Pair pair = {asker.id, answerer.id};
      const std::optional<protocol::Transport> transport =
          transport_between(asker, answerer, plan_, membership_);
      if (!answerer.is_loaded() || !transport || pair_of(asker, answerer) != pair) continue;
      const Wire fresh{.transport = *transport,
                       .first_tried_at = timers_.now(),
                       .patience_seconds = plan_.rank_timeout_seconds};
      Wire& wire = wires_.try_emplace(pair, fresh).first->second;
      if (wire.phase != Wire::Phase::idle || !timers_.is_due(wire.retry_at)) continue;
      if (transport == protocol::Transport::ucx && !(can_be_reached(asker) && can_be_reached(answerer)))
        continue;
      wire.phase = Wire::Phase::opening;
      wire.id = ++last_id_;
      open_[wire.id] = pair;
      connect(pair, wire, /*asks=*/false);
    }
  }
}

/// Over UCX. If it cannot yet, it is asked to listen.
bool LinkManager::can_be_reached(RankSlot& slot) {
  const std::string& ip = ucx_ip_of(slot, membership_);
  RankProcess& process = slot.process;
  if (process.endpoints.ucx_ip == ip) return !process.endpoints.ucx_address.empty();
  if (std::exchange(process.asked_ucx_ip, ip) != ip) outbox_.command(slot, protocol::Listen{ip});
  return false;
}

std::string LinkManager::address_for(const RankSlot& slot, const RankSlot& peer, const Wire& wire,
                                     bool asks) const {
  if (wire.transport == protocol::Transport::tls)
    return asks ? wire.endpoints[1] : tls_ip_of(slot, peer, membership_);
  const protocol::Endpoints& endpoints = peer.process.endpoints;
  return wire.transport == protocol::Transport::ucx ? endpoints.ucx_address : endpoints.mailbox;
}

void LinkManager::connect(const Pair& pair, const Wire& wire, bool asks) {
  const RankSlot& slot = membership_.slots[pair[asks ? 0 : 1]];
  const RankSlot& peer = membership_.slots[pair[asks ? 1 : 0]];
  protocol::Connect order{wire.id,   asks,      wire.transport,
                          peer.role, peer.part, address_for(slot, peer, wire, asks)};
  std::memcpy(order.key.data(), hmac_sha256(secret_, fmt::format("link {}", wire.id)).data(),
              order.key.size());
  order.window_bytes = slot.role == peer.role ? ranks::peer_window_bytes(plan_.shape) : plan_.window_bytes;
  order.fabric_peer = peer.id;
  outbox_.command(slot, order);
}

std::optional<LinkManager::Pair> LinkManager::find(protocol::LinkId id, const RankSlot& slot) const {
  const auto found = open_.find(id);
  if (found == open_.end() || std::ranges::count(found->second, slot.id) == 0) return std::nullopt;
  return found->second;
}

void LinkManager::hear(const RankSlot& slot, const protocol::LinkEvent& news) {
  using enum protocol::LinkEvent::State;
  const std::optional<Pair> pair = find(news.id, slot);
  if (!pair) return;
  Wire& wire = wires_.at(*pair);
  const bool asks = slot.id == pair->front();
  if (news.state == opened && asks && wire.phase == Wire::Phase::proving) {
    wire.endpoints[0] = news.endpoint;
  } else if (news.state == opened && !asks && wire.phase == Wire::Phase::opening) {
    wire.endpoints[1] = news.endpoint;
    wire.phase = Wire::Phase::proving;
    connect(*pair, wire, /*asks=*/true);
  } else if (news.state == proven && asks && wire.phase == Wire::Phase::proving) {
    wire.phase = Wire::Phase::up;
    if (!wire.up_at) last_new_link_at_ = timers_.now();
    wire.up_at = timers_.now();
    timers_.review_soon();
  } else {
    fail(*pair, slot.id, news.state == broken ? news.cause : "an end spoke out of turn");
  }
}

void LinkManager::hear(const RankSlot& slot, const protocol::Status& status) {
  for (const auto& [id, sent, received] : status.links) {
    const std::optional<Pair> pair = find(id, slot);
    if (!pair) continue;
    Wire& wire = wires_.at(*pair);
    Side& side = wire.sides[end_of(*pair, slot.id)];
    side = {sent, received, status.asked_at, received > side.received ? std::nullopt : side.deprived_since};
    watch(*pair, wire);
  }
}

/// A link has stalled if both ends, asked long after one sent a message, find that nothing has arrived since.
/// A busy rank answers late, and so only puts the verdict off.
void LinkManager::watch(const Pair& pair, Wire& wire) {
  const bool is_up = wire.phase == Wire::Phase::up;
  const double patience = is_up ? wire.patience_seconds : plan_.rank_timeout_seconds;
  const double known_until = std::min(wire.sides[0].asked_at, wire.sides[1].asked_at);
  for (const int end : {0, 1}) {
    Side& side = wire.sides[end];
    if (!side.deprived_since && wire.sides[1 - end].sent > side.received) side.deprived_since = timers_.now();
    if (!side.deprived_since || known_until < *side.deprived_since + patience) continue;
    // If a new link stalls at once, its messages may only be too large for the network.
    const bool is_young = *side.deprived_since < wire.up_at.value_or(0) + patience;
    if (is_up)
      wire.patience_seconds = is_young ? std::min(2 * patience, kMaxTimeouts * plan_.rank_timeout_seconds)
                                       : plan_.rank_timeout_seconds;
    return fail(pair, pair[0], fmt::format("it has carried nothing for {} s", patience));
  }
}

void LinkManager::fail(const Pair& pair, protocol::RankId witness, std::string cause) {
  Wire& wire = wires_.at(pair);
  const double now = timers_.now();
  const bool had_settled =
      wire.phase == Wire::Phase::up && now > wire.up_at.value_or(now) + plan_.rank_timeout_seconds;
  wire.failures = had_settled ? 1 : wire.failures + 1;
  wire.retry_at =
      now + std::min(std::ldexp(kFirstPauseSeconds, std::min(wire.failures, 64) - 1), kLongestPauseSeconds);
  // While other links still come up, this one may only be waiting for a free port.
  const double idle_since = std::max(wire.first_tried_at, last_new_link_at_);
  const bool is_hopeless =
      !wire.up_at && wire.failures >= kLeastTries && now >= idle_since + plan_.rank_timeout_seconds;
  const int end = wire.transport == protocol::Transport::tls ? 1 : end_of(pair, witness);
  faults_.push_back({witness, pair[0] + pair[1] - witness, std::move(cause), wire.failures, is_hopeless,
                     wire.transport, wire.endpoints[end]});
  close(pair, wire);
}

void LinkManager::close(const Pair& pair, Wire& wire) {
  if (open_.erase(wire.id) == 0) return;
  for (const protocol::RankId rank : pair)
    outbox_.command(membership_.slots[rank], protocol::Disconnect{wire.id});
  wire.phase = Wire::Phase::idle;
  wire.sides = {};
  timers_.review_soon();
}

void LinkManager::forget(const RankSlot& slot) {
  for (const RankSlot& other : membership_.slots) {
    if (auto wire = wires_.extract(pair_of(slot, other))) close(wire.key(), wire.mapped());
  }
  std::erase_if(faults_,
                [&](const Fault& fault) { return fault.witness == slot.id || fault.other == slot.id; });
}

}  // namespace cleave::control
