#include "cluster/readiness.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace cleave {
namespace {

bool has_host(const Seat& seat) { return seat.host.has_value(); }

}  // namespace

bool Readiness::is_connected(const Seat& seat) const {
  return seat.is_loaded() && std::ranges::all_of(roster_.seats, [&](const Seat& other) {
           return !other.is_loaded() || !roster_.needs_link(seat, other) || wiring_.is_up(seat, other);
         });
}

bool Readiness::can_serve(int replica, const SeatTest& counts) const {
  const std::span<const Seat> team = roster_.replica(replica);
  return std::ranges::all_of(team, [&](const Seat& seat) {
    const auto is_reached = [&](const Seat& other) {
      return other.id == seat.id || (counts(other) && wiring_.is_up(seat, other));
    };
    return seat.is_loaded() && counts(seat) && std::ranges::all_of(team, is_reached) &&
           roster_.unheld_experts(is_reached) == 0;
  });
}

bool Readiness::has_replica(const SeatTest& counts) const {
  for (int replica = 0; replica < roster_.replicas(); ++replica) {
    if (std::ranges::all_of(roster_.replica(replica), counts)) return true;
  }
  return false;
}

bool Readiness::is_mending() const {
  return (has_replica(has_host) && !has_replica(&Seat::is_loaded)) ||
         roster_.unheld_experts(has_host) < roster_.unheld_experts(&Seat::is_loaded);
}

bool Readiness::needs_new_host() const {
  return !has_replica(has_host) || roster_.unheld_experts(has_host) > 0;
}

std::string Readiness::awaited() const {
  std::vector<std::string> groups;
  const auto add = [&](const char* deed, const SeatTest& is_meant) {
    if (const std::string names = roster_.name_those(is_meant); !names.empty())
      groups.push_back(fmt::format("{} to {}", names, deed));
  };
  add("join", [](const Seat& seat) { return !seat.host && !seat.is_added; });
  const bool is_deployed = !roster_.part_bytes.empty();
  if (is_deployed || groups.empty())
    add("load", [](const Seat& seat) { return seat.host && !seat.is_loaded(); });
  add("connect", [&](const Seat& seat) { return seat.is_loaded() && !is_connected(seat); });
  return fmt::format("{}", fmt::join(groups, ", and for "));
}

std::string Readiness::describe_lack() const {
  std::string text = awaited();
  if (const int unheld = roster_.unheld_experts(&Seat::is_loaded); unheld > 0)
    text += fmt::format("; {} experts have no holder", unheld);
  const auto lost = std::ranges::find_if(roster_.seats, [](const Seat& seat) {
    return !seat.is_added && !seat.is_loaded() && !seat.last_loss.empty();
  });
  if (lost != roster_.seats.end())
    text += fmt::format("; {} was lost: {}", roster_.name_of(*lost), lost->last_loss);
  return text;
}

std::string Readiness::describe_defeat() const {
  const auto is_given_up = [](const Seat& seat) { return seat.is_given_up && !seat.is_added; };
  std::vector<std::string> losses;
  for (const Seat& seat : roster_.seats) {
    if (is_given_up(seat)) losses.push_back(fmt::format("{}: {}", roster_.name_of(seat), seat.last_loss));
  }
  if (losses.empty()) return "";
  return fmt::format("{}; the --max-restarts of {} are used up", fmt::join(losses, "; "), plan_.max_restarts);
}

const char* Readiness::state_of(const Seat& seat, bool is_fit) const {
  const Occupant& occupant = seat.occupant;
  if (!seat.host) return seat.is_given_up ? "failed" : "awaited";
  if (occupant.life == Life::ending) return "failed";
  if (occupant.life == Life::absent) return seat.restarts.due_at() > 0 ? "failed" : "joined";
  if (occupant.life == Life::starting) return "joined";
  const Host& host = roster_.host_of(seat);
  if (std::max(occupant.silent_seconds, agenda_.now() - host.heard_at) > plan_.rank_timeout_seconds / 2)
    return "silent";
  if (host.leaves_by || occupant.leaves_at) return "draining";
  if (!occupant.connected_at) return "loading";
  return seat.is_ffn() || is_fit ? "ready" : "blocked";
}

RankStatus Readiness::status_of(const Seat& seat, bool is_fit) const {
  const bool has_experts = seat.is_ffn() && !roster_.part_bytes.empty();
  return {.role = word_for(seat.role),
          .index = seat.index,
          .host = seat.host ? roster_.host_of(seat).name : "",
          .pid = seat.is_running() ? seat.occupant.whereabouts.pid : 0,
          .state = state_of(seat, is_fit),
          .transports = wiring_.transports_of(seat),
          .threads = seat.occupant.loaded.threads,
          .isa = seat.occupant.loaded.device,
          .is_local = seat.host == kOwnHost,
          .expert_bytes = has_experts ? roster_.part_bytes[seat.part] : 0,
          .restarts = std::max(seat.starts - 1, 0),
          .last_loss = seat.last_loss,
          .activity = seat.activity,
          .network_devices = wiring_.ucx_devices_of(seat)};
}

}  // namespace cleave
