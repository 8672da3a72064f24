#include "control/readiness.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace cleave::control {
namespace {

bool has_host(const RankSlot& slot) { return slot.host.has_value(); }

}  // namespace

bool Readiness::is_connected(const RankSlot& slot) const {
  return slot.is_loaded() && std::ranges::all_of(membership_.slots(), [&](const RankSlot& other) {
           return !other.is_loaded() || !membership_.needs_link(slot, other) || links_.is_up(slot, other);
         });
}

bool Readiness::can_serve(int replica, const SlotFilter& filter) const {
  const std::span<const RankSlot> group = membership_.replica(replica);
  return std::ranges::all_of(group, [&](const RankSlot& slot) {
    const auto is_reached = [&](const RankSlot& other) {
      return other.id == slot.id || (filter(other) && links_.is_up(slot, other));
    };
    return slot.is_loaded() && filter(slot) && std::ranges::all_of(group, is_reached) &&
           membership_.unheld_experts(is_reached) == 0;
  });
}

bool Readiness::has_replica(const SlotFilter& filter) const {
  for (int replica = 0; replica < membership_.replicas(); ++replica) {
    if (std::ranges::all_of(membership_.replica(replica), filter)) return true;
  }
  return false;
}

bool Readiness::is_recovering() const {
  return (has_replica(has_host) && !has_replica(&RankSlot::is_loaded)) ||
         membership_.unheld_experts(has_host) < membership_.unheld_experts(&RankSlot::is_loaded);
}

bool Readiness::needs_new_host() const {
  return !has_replica(has_host) || membership_.unheld_experts(has_host) > 0;
}

std::string Readiness::awaited() const {
  std::vector<std::string> groups;
  const auto add = [&](const char* verb, const SlotFilter& filter) {
    if (const std::string names = membership_.name_those(filter); !names.empty())
      groups.push_back(fmt::format("{} to {}", names, verb));
  };
  add("join", [this](const RankSlot& slot) { return membership_.is_awaited(slot); });
  if (membership_.has_placement() || groups.empty())
    add("load", [](const RankSlot& slot) { return slot.host && !slot.is_loaded(); });
  add("connect", [&](const RankSlot& slot) { return slot.is_loaded() && !is_connected(slot); });
  return fmt::format("{}", fmt::join(groups, ", and for "));
}

std::string Readiness::describe_outage() const {
  std::string text = awaited();
  if (const int unheld = membership_.unheld_experts(&RankSlot::is_loaded); unheld > 0)
    text += fmt::format("; {} experts have no holder", unheld);
  const auto lost = std::ranges::find_if(membership_.slots(), [this](const RankSlot& slot) {
    return (slot.host || membership_.is_awaited(slot)) && !slot.is_loaded() && !slot.last_loss.empty();
  });
  if (lost != membership_.slots().end())
    text += fmt::format("; {} was lost: {}", membership_.name_of(*lost), lost->last_loss);
  return text;
}

std::string Readiness::describe_given_up() const {
  const auto is_given_up = [](const RankSlot& slot) { return slot.is_given_up && !slot.is_added; };
  std::vector<std::string> losses;
  for (const RankSlot& slot : membership_.slots()) {
    if (is_given_up(slot)) losses.push_back(fmt::format("{}: {}", membership_.name_of(slot), slot.last_loss));
  }
  if (losses.empty()) return "";
  return fmt::format("{}; the --max-restarts of {} are used up", fmt::join(losses, "; "), plan_.max_restarts);
}

const char* Readiness::state_of(const RankSlot& slot, bool is_available) const {
  const RankProcess& process = slot.process;
  if (!slot.host) return slot.is_given_up ? "failed" : "awaited";
  if (process.state == RankState::stopping) return "failed";
  if (process.state == RankState::absent) return slot.restarts.due_at() > 0 ? "failed" : "joined";
  if (process.state == RankState::starting) return "joined";
  const Host& host = membership_.host_of(slot);
  if (std::max(process.silent_seconds, timers_.now() - host.heard_at) > plan_.rank_timeout_seconds / 2)
    return "silent";
  if (host.leaves_by || process.leaves_at) return "draining";
  if (!process.connected_at || slot.awaits_share) return "loading";
  return slot.is_ffn() || is_available ? "ready" : "blocked";
}

RankStatus Readiness::status_of(const RankSlot& slot, bool is_available) const {
  return {.role = word_for(slot.role),
          .index = slot.index,
          .host = slot.host ? membership_.host_of(slot).name : "",
          .pid = slot.is_running() ? slot.process.endpoints.pid : 0,
          .state = state_of(slot, is_available),
          .transports = links_.transports_of(slot),
          .threads = slot.process.loaded.threads,
          .isa = slot.process.loaded.device,
          .is_local = slot.host == kOwnHost,
          .expert_bytes = slot.is_ffn() ? membership_.partition_bytes(slot.partition) : 0,
          .restarts = std::max(slot.starts - 1, 0),
          .last_loss = slot.last_loss,
          .activity = slot.activity,
          .network_devices = links_.ucx_devices_of(slot),
          .numa_nodes = slot.process.loaded.numa_nodes};
}

}  // namespace cleave::control
