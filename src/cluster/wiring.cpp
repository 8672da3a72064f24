#include "cluster/wiring.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "cluster/link_routes.hpp"
#include "cluster/secrets.hpp"
#include "ranks/step_runner.hpp"

namespace cleave {
namespace {

// The first pause lets the news of a death arrive, which is the usual cause.
constexpr double kFirstPauseSeconds = 0.05;
constexpr double kLongestPauseSeconds = 1;
// One or two failures may only mean that a rank at its end was stalled, or has died.
constexpr int kLeastTries = 3;
constexpr double kMostTimeouts = 16;  // that a link is given for one message

}  // namespace

Wiring::Wiring(const ClusterPlan& plan, Roster& roster, Agenda& agenda, Mail& mail, std::string secret)
    : plan_(plan), roster_(roster), agenda_(agenda), mail_(mail), secret_(std::move(secret)) {
  // A rank may still be speaking of the links of an earlier front end.
  std::memcpy(&last_id_, derive_key(secret_, "first link").data(), sizeof last_id_);
}

// Among a replica's ranks the lower asks, as the first slot is its own.
Wiring::Pair Wiring::pair_of(const Seat& first, const Seat& second) {
  const bool first_asks = first.role == second.role ? first.id < second.id : second.is_ffn();
  return first_asks ? Pair{first.id, second.id} : Pair{second.id, first.id};
}

bool Wiring::is_up(const Seat& first, const Seat& second) const {
  const auto wire = wires_.find(pair_of(first, second));
  return wire != wires_.end() && wire->second.phase == Wire::Phase::up;
}

std::vector<std::string> Wiring::transports_of(const Seat& seat) const {
  std::set<std::string> names;
  for (const Seat& other : roster_.seats) {
    if (other.role != seat.role && is_up(seat, other))
      names.emplace(name_of(wires_.at(pair_of(seat, other)).transport));
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> Wiring::ucx_devices_of(const Seat& seat) const {
  std::set<std::string> devices;
  for (const Seat& other : roster_.seats) {
    const auto wire = wires_.find(pair_of(seat, other));
    if (wire != wires_.end() && wire->second.transport == protocol::Transport::ucx)
      devices.insert(wire->second.endpoints[end_of(wire->first, seat.id)]);
  }
  devices.erase("");
  return {devices.begin(), devices.end()};
}

std::string Wiring::describe_stall() const {
  const auto is_deprived = [this](const Side& side) {
    return side.deprived_since && agenda_.now() > *side.deprived_since + plan_.rank_timeout_seconds;
  };
  for (const auto& [pair, wire] : wires_) {
    if (wire.patience_seconds > plan_.rank_timeout_seconds && std::ranges::any_of(wire.sides, is_deprived))
      return fmt::format("the link between {} and {} to carry rows", roster_.name_of(roster_.seats[pair[0]]),
                         roster_.name_of(roster_.seats[pair[1]]));
  }
  return "";
}

void Wiring::review() {
  for (Seat& asker : roster_.seats) {
    if (asker.is_ffn() || !asker.is_loaded()) continue;
    for (Seat& answerer : roster_.seats) {
      const Pair pair = {asker.id, answerer.id};
      const std::optional<protocol::Transport> transport = transport_between(asker, answerer, plan_, roster_);
      if (!answerer.is_loaded() || !transport || pair_of(asker, answerer) != pair) continue;
      const Wire fresh{.transport = *transport,
                       .first_tried_at = agenda_.now(),
                       .patience_seconds = plan_.rank_timeout_seconds};
      Wire& wire = wires_.try_emplace(pair, fresh).first->second;
      if (wire.phase != Wire::Phase::idle || !agenda_.is_due(wire.retry_at)) continue;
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
bool Wiring::can_be_reached(Seat& seat) {
  const std::string& ip = ucx_ip_of(seat, roster_);
  Occupant& occupant = seat.occupant;
  if (occupant.whereabouts.ucx_ip == ip) return !occupant.whereabouts.ucx_address.empty();
  if (std::exchange(occupant.asked_ucx_ip, ip) != ip) mail_.command(seat, protocol::Listen{ip});
  return false;
}

std::string Wiring::address_for(const Seat& seat, const Seat& peer, const Wire& wire, bool asks) const {
  if (wire.transport == protocol::Transport::tls)
    return asks ? wire.endpoints[1] : tls_ip_of(seat, peer, roster_);
  const protocol::Whereabouts& whereabouts = peer.occupant.whereabouts;
  return wire.transport == protocol::Transport::ucx ? whereabouts.ucx_address : whereabouts.mailbox;
}

void Wiring::connect(const Pair& pair, const Wire& wire, bool asks) {
  const Seat& seat = roster_.seats[pair[asks ? 0 : 1]];
  const Seat& peer = roster_.seats[pair[asks ? 1 : 0]];
  protocol::Connect order{wire.id,   asks,      wire.transport,
                          peer.role, peer.part, address_for(seat, peer, wire, asks)};
  std::memcpy(order.key.data(), derive_key(secret_, fmt::format("link {}", wire.id)).data(),
              order.key.size());
  order.window_bytes = seat.role == peer.role ? peer_window_bytes(plan_.shape) : plan_.window_bytes;
  order.fabric_peer = peer.id;
  mail_.command(seat, order);
}

std::optional<Wiring::Pair> Wiring::find(protocol::LinkId id, const Seat& seat) const {
  const auto found = open_.find(id);
  if (found == open_.end() || std::ranges::count(found->second, seat.id) == 0) return std::nullopt;
  return found->second;
}

void Wiring::hear(const Seat& seat, const protocol::LinkNews& news) {
  using enum protocol::LinkNews::State;
  const std::optional<Pair> pair = find(news.id, seat);
  if (!pair) return;
  Wire& wire = wires_.at(*pair);
  const bool asks = seat.id == pair->front();
  if (news.state == opened && asks && wire.phase == Wire::Phase::proving) {
    wire.endpoints[0] = news.endpoint;
  } else if (news.state == opened && !asks && wire.phase == Wire::Phase::opening) {
    wire.endpoints[1] = news.endpoint;
    wire.phase = Wire::Phase::proving;
    connect(*pair, wire, /*asks=*/true);
  } else if (news.state == proven && asks && wire.phase == Wire::Phase::proving) {
    wire.phase = Wire::Phase::up;
    if (!wire.up_at) last_new_link_at_ = agenda_.now();
    wire.up_at = agenda_.now();
    agenda_.review_soon();
  } else {
    fail(*pair, seat.id, news.state == broken ? news.cause : "an end spoke out of turn");
  }
}

void Wiring::hear(const Seat& seat, const protocol::Status& status) {
  for (const auto& [id, sent, received] : status.links) {
    const std::optional<Pair> pair = find(id, seat);
    if (!pair) continue;
    Wire& wire = wires_.at(*pair);
    Side& side = wire.sides[end_of(*pair, seat.id)];
    side = {sent, received, status.asked_at, received > side.received ? std::nullopt : side.deprived_since};
    watch(*pair, wire);
  }
}

/// A link has stalled if both ends, asked long after one sent a message, find that nothing has arrived since.
/// A busy rank answers late, and so only puts the verdict off.
void Wiring::watch(const Pair& pair, Wire& wire) {
  const bool is_up = wire.phase == Wire::Phase::up;
  const double patience = is_up ? wire.patience_seconds : plan_.rank_timeout_seconds;
  const double known_until = std::min(wire.sides[0].asked_at, wire.sides[1].asked_at);
  for (const int end : {0, 1}) {
    Side& side = wire.sides[end];
    if (!side.deprived_since && wire.sides[1 - end].sent > side.received) side.deprived_since = agenda_.now();
    if (!side.deprived_since || known_until < *side.deprived_since + patience) continue;
    // If a new link stalls at once, its messages may only be too large for the network.
    const bool is_young = *side.deprived_since < wire.up_at.value_or(0) + patience;
    if (is_up)
      wire.patience_seconds = is_young ? std::min(2 * patience, kMostTimeouts * plan_.rank_timeout_seconds)
                                       : plan_.rank_timeout_seconds;
    return fail(pair, pair[0], fmt::format("it has carried nothing for {} s", patience));
  }
}

void Wiring::fail(const Pair& pair, protocol::RankId witness, std::string cause) {
  Wire& wire = wires_.at(pair);
  const double now = agenda_.now();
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

void Wiring::close(const Pair& pair, Wire& wire) {
  if (open_.erase(wire.id) == 0) return;
  for (const protocol::RankId rank : pair) mail_.command(roster_.seats[rank], protocol::Disconnect{wire.id});
  wire.phase = Wire::Phase::idle;
  wire.sides = {};
  agenda_.review_soon();
}

void Wiring::forget(const Seat& seat) {
  for (const Seat& other : roster_.seats) {
    if (auto wire = wires_.extract(pair_of(seat, other))) close(wire.key(), wire.mapped());
  }
  std::erase_if(faults_,
                [&](const Fault& fault) { return fault.witness == seat.id || fault.other == seat.id; });
}

}  // namespace cleave
