#include "cluster/roster.hpp"

#include <algorithm>
#include <functional>

#include <fmt/format.h>

namespace cleave {
namespace {

using protocol::Role;

const char* word_for(Role role) { return role == Role::ffn ? "ffn" : "attention"; }

/// "0-3, 6".
std::string as_runs(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::format("{}", fmt::join(runs, ", "));
}

std::string name_those(const std::vector<Seat>& seats, const std::function<bool(const Seat&)>& is_meant) {
  std::vector<std::string> groups;
  for (const Role role : {Role::attention, Role::ffn}) {
    std::vector<int> indices;
    for (const Seat& seat : seats) {
      if (seat.role == role && is_meant(seat)) indices.push_back(seat.index);
    }
    if (!indices.empty())
      groups.push_back(
          fmt::format("{} rank{} {}", word_for(role), indices.size() > 1 ? "s" : "", as_runs(indices)));
  }
  return fmt::format("{}", fmt::join(groups, " and "));
}

const char* state_of(const Seat& seat) {
  if (seat.ready) return "ready";
  if (seat.whereabouts) return "loading";
  return seat.host ? "joined" : "awaited";
}

}  // namespace

Roster::Roster(const ClusterPlan& plan, const protocol::HostFacts& own_host)
    : ffn_ranks(plan.settings.ffn_ranks),
      shards(plan.settings.tensor_parallel_size),
      hosts{{kOwnHost, {own_host, kOwnHost}}} {
  for (int index = 0; index < ffn_ranks; ++index) seats.push_back({Role::ffn, index});
  for (int index = 0; index < plan.attention_ranks(); ++index) seats.push_back({Role::attention, index});
  fill(kOwnHost, Role::ffn, plan.role == HostRole::all ? ffn_ranks : 0);
  fill(kOwnHost, Role::attention, plan.local_ranks.value_or(plan.attention_ranks()));
}

HostId Roster::admit(const protocol::HostFacts& host, Role role, int ranks) {
  const auto vacant = static_cast<int>(
      std::ranges::count_if(seats, [&](const Seat& seat) { return seat.role == role && !seat.host; }));
  if (vacant == 0 || ranks > vacant) {
    throw Error("the cluster has room for {} more {} ranks; see --local-ranks, and the front end's {}",
                vacant, word_for(role),
                role == Role::ffn ? "--ffn-ranks"
                                  : "--data-parallel-size, of which its own --local-ranks must leave some");
  }
  if (role == Role::attention) check_whole_replicas(ranks, shards);
  const HostId id = hosts.rbegin()->first + 1;
  hosts[id] = {host};
  fill(id, role, ranks > 0 ? ranks : vacant);
  return id;
}

void Roster::fill(HostId host, Role role, int ranks) {
  for (Seat& seat : seats) {
    if (seat.role == role && !seat.host && ranks-- > 0) seat.host = host;
  }
}

void Roster::release(HostId host) {
  for (Seat& seat : seats) {
    if (seat.host == host) seat = {seat.role, seat.index};
  }
  hosts.erase(host);
}

bool Roster::is_full() const {
  return std::ranges::all_of(seats, [](const Seat& seat) { return seat.host.has_value(); });
}

bool Roster::is_ready() const {
  return std::ranges::all_of(seats, [](const Seat& seat) { return seat.ready.has_value(); });
}

std::string Roster::name_of(const Seat& seat) const {
  const HostId host = seat.host.value_or(kOwnHost);
  return fmt::format("{} rank {}{}", word_for(seat.role), seat.index,
                     host == kOwnHost ? "" : " on " + name_of(host));
}

std::string Roster::name_of(HostId host) const {
  const Host& found = hosts.at(host);
  return host == kOwnHost ? found.name : fmt::format("{} ({})", found.name, found.ip);
}

std::string Roster::ranks_of(HostId host) const {
  return name_those(seats, [&](const Seat& seat) { return seat.host == host; });
}

std::string Roster::awaited() const {
  if (!is_full()) return name_those(seats, [](const Seat& seat) { return !seat.host; }) + " to join";
  const std::string loading = name_those(seats, [](const Seat& seat) { return !seat.has_loaded; });
  if (!loading.empty()) return loading + " to load";
  return is_ready() ? "" : name_those(seats, [](const Seat& seat) { return !seat.ready; }) + " to connect";
}

std::vector<RankStatus> Roster::statuses() const {
  std::vector<RankStatus> statuses;
  for (const Seat& seat : seats) {
    const protocol::Ready ready = seat.ready.value_or(protocol::Ready{});
    statuses.push_back({.role = word_for(seat.role),
                        .index = seat.index,
                        .host = seat.host ? host_of(seat).name : "",
                        .pid = seat.whereabouts ? seat.whereabouts->pid : 0,
                        .state = state_of(seat),
                        .transports = ready.transports,
                        .threads = ready.threads,
                        .isa = ready.device,
                        .is_local = seat.host == kOwnHost,
                        .expert_bytes = seat.expert_bytes});
  }
  std::ranges::rotate(statuses, statuses.begin() + ffn_ranks);  // attention first
  return statuses;
}

}  // namespace cleave
