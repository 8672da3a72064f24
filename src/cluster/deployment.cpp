#include "cluster/deployment.hpp"

#include <algorithm>
#include <limits>

#include "cluster/gpu_seats.hpp"
#include "cluster/memory_budget.hpp"
#include "exchange/shares.hpp"

namespace cleave {
namespace {

/// What some ranks need of the memory and the cores that they share.
struct Demand {
  HostId host = kOwnHost;  // one of theirs
  MemoryNeed memory;
  int cores = 0;
  int attention_threads = 0;
  int ffn_threads = 0;
};

/// A machine's ranks take its nodes in turn. With fewer ranks than nodes, binding would leave some idle.
std::optional<int> numa_node_of(const Seat& seat, const Roster& roster) {
  const Host& host = roster.host_of(seat);
  const auto is_neighbour = [&](const Seat& other) { return roster.machine_of(other) == host.machine; };
  const std::int64_t nodes = std::ssize(host.numa_nodes);
  if (nodes < 2 || std::ranges::count_if(roster.seats, is_neighbour) < nodes) return std::nullopt;
  return host.numa_nodes[std::ranges::count_if(std::span(roster.seats).first(seat.id), is_neighbour) % nodes];
}

int threads_of(const Seat& seat, const ClusterPlan& plan, const Roster& roster) {
  const int own = roster.host_of(seat).threads;
  return own > 0 ? own : seat.is_ffn() ? plan.ffn_threads : plan.attention_threads;
}

void add_need(const Seat& seat, const ClusterPlan& plan, const Roster& roster, MemoryNeed& need) {
  need.weight_bytes += seat.is_ffn() ? roster.part_bytes[seat.part] : plan.weights.of_shard[seat.part];
  need.attention_ranks += seat.is_ffn() ? 0 : 1;
}

/// The windows that a rank on a GPU pins, less those that it shares with an attention rank that does so too.
std::int64_t pinned_bytes(const Seat& seat, const ClusterPlan& plan, const Roster& roster) {
  if (plan.has_fabric()) return 0;
  return plan.window_bytes * std::ranges::count_if(roster.seats, [&](const Seat& peer) {
           return peer.role != seat.role &&
                  (peer.is_ffn() || !peer.gpu || uses_ucx(seat, peer, plan, roster));
         });
}

/// Of the GPU that a rank is on, for those of its sharers that have yet to load.
MemoryNeed need_on_gpu(const Seat& seat, int gpu, const ClusterPlan& plan, const Roster& roster,
                       const SeatTest& is_to_load) {
  const std::string host =
      roster.hosts.size() > 1 ? " of " + roster.name_of(seat.host.value_or(kOwnHost)) : "";
  MemoryNeed need{.free_bytes = roster.host_of(seat).gpus[gpu].free_bytes,
                  .place = fmt::format(" on GPU {}{}", gpu, host)};
  for (const Seat& other : roster.seats) {
    if (!is_to_load(other) || !share_gpu(seat, other, roster)) continue;
    add_need(other, plan, roster, need);
    ++need.ranks_on_gpu;
  }
  return need;
}

Demand demand_of(const SeatTest& is_among, const ClusterPlan& plan, const Roster& roster) {
  Demand demand{.host = std::numeric_limits<HostId>::max()};
  for (const Seat& seat : roster.seats) {
    if (!seat.host || !is_among(seat)) continue;
    const Host& host = roster.host_of(seat);
    const int cores = numa_node_of(seat, roster)
                          ? std::max(host.cores / static_cast<int>(host.numa_nodes.size()), 1)
                          : host.cores;
    const int threads = threads_of(seat, plan, roster);
    demand.host = std::min(demand.host, *seat.host);
    demand.memory.free_bytes = std::max(demand.memory.free_bytes, host.free_memory_bytes);
    if (seat.gpu) {
      demand.memory.weight_bytes += pinned_bytes(seat, plan, roster);
    } else {
      add_need(seat, plan, roster, demand.memory);
    }
    demand.cores = std::max(demand.cores, host.cores);
    (seat.is_ffn() ? demand.ffn_threads : demand.attention_threads) += threads > 0 ? threads : cores;
  }
  if (roster.hosts.size() > 1) demand.memory.place = " on " + roster.name_of(demand.host);
  return demand;
}

/// One for each value of `group_of`.
std::vector<Demand> demands_by(const std::function<std::optional<HostId>(const Seat&)>& group_of,
                               const ClusterPlan& plan, const Roster& roster) {
  std::map<std::optional<HostId>, Demand> groups;
  for (const Seat& seat : roster.seats) {
    const std::optional<HostId> group = group_of(seat);
    if (group && !groups.contains(group))
      groups[group] = demand_of([&](const Seat& other) { return group_of(other) == group; }, plan, roster);
  }
  std::vector<Demand> demands(groups.size());
  std::ranges::transform(groups, demands.begin(), [](const auto& group) { return group.second; });
  return demands;
}

/// 0 if the two roles anywhere take turns on the same cores, as stages then overlap nothing.
double ffn_cores_per_core(const std::vector<Demand>& machines) {
  int attention_cores = 0;
  int ffn_cores = 0;
  for (const Demand& demand : machines) {
    const bool has_both = demand.attention_threads > 0 && demand.ffn_threads > 0;
    if (has_both && demand.attention_threads + demand.ffn_threads > demand.cores) return 0;
    attention_cores += std::min(demand.attention_threads, demand.cores);
    ffn_cores += std::min(demand.ffn_threads, demand.cores);
  }
  return 1.0 * ffn_cores / std::max(attention_cores, 1);
}

const Seat* find_ucx_peer(const Seat& seat, const ClusterPlan& plan, const Roster& roster) {
  const auto peer = std::ranges::find_if(
      roster.seats, [&](const Seat& other) { return uses_ucx(seat, other, plan, roster); });
  return peer == roster.seats.end() ? nullptr : &*peer;
}

void check_seat(const Seat& seat, const ClusterPlan& plan, const Roster& roster) {
  if (const Seat* peer = find_ucx_peer(seat, plan, roster); peer && plan.transport == TransportChoice::shm) {
    throw Error("--transport shm cannot link {} with {}, which is on another machine; use --transport auto",
                roster.name_of(seat), roster.name_of(*peer));
  }
  for (const Seat& other : std::span(roster.seats).first(plan.has_fabric() ? seat.id : 0)) {
    if (!share_gpu(seat, other, roster)) continue;
    throw Error(
        "--transport nvshmem needs a GPU for each rank, but {} and {} would share one; see "
        "CUDA_VISIBLE_DEVICES, or use --transport auto",
        roster.name_of(other), roster.name_of(seat));
  }
  const std::int64_t limit = roster.expert_limit(roster.host_of(seat));
  if (seat.is_ffn() && limit > 0 && roster.part_bytes[seat.part] > limit) {
    throw Error("the experts of {} take {}, and its --expert-memory is {}; experts never move between ranks",
                roster.name_of(seat), format_byte_size(roster.part_bytes[seat.part]),
                format_byte_size(limit));
  }
}

void share_experts(Settings& settings, const ClusterPlan& plan, Roster& roster) {
  std::vector<std::int64_t> limits;
  // Numbered by the ranks alone, so that the same hosts get the same parts from the next front end.
  std::map<std::optional<HostId>, int> machines;
  for (const Seat& seat : std::span(roster.seats).first(settings.ffn_ranks)) {
    limits.push_back(roster.expert_limit(roster.host_of(seat)));
    const int machine = machines.emplace(roster.machine_of(seat), machines.size()).first->second;
    if (settings.expert_replicas > 1) settings.ffn_machines.push_back(machine);
  }
  settings.ffn_shares = shares_within(limits, plan.shape.layers, plan.weights.of_expert, settings.spread());
  const Placement placement = settings.placement(plan.shape.layers);
  roster.part_bytes = placement.bytes_by_holder(plan.weights.of_expert);
  roster.holder_sets = placement.holder_sets();
}

}  // namespace

Settings deploy(const ClusterPlan& plan, Roster& roster) {
  Settings settings = plan.settings;
  share_experts(settings, plan, roster);
  deal_gpus(plan, roster);
  for (const Seat& seat : roster.seats) {
    if (seat.host) check_seat(seat, plan, roster);
  }

  // A host may have a limit of its own, and shares its machine's memory with others.
  const std::vector<Demand> hosts = demands_by(&Seat::host, plan, roster);
  const std::vector<Demand> machines =
      demands_by(std::bind_front(&Roster::machine_of, &roster), plan, roster);
  settings.kv_cache_bytes = std::numeric_limits<std::int64_t>::max();
  const auto budget = [&](const MemoryNeed& need) {
    const std::int64_t bytes = budget_memory(plan, plan.settings.kv_cache_bytes, need);
    if (need.attention_ranks > 0) settings.kv_cache_bytes = std::min(settings.kv_cache_bytes, bytes);
  };
  for (const auto* demands : {&hosts, &machines}) {
    for (const Demand& demand : *demands) budget(demand.memory);
  }
  // For each rank, since hosts that share a GPU may have seen different amounts of it free.
  for (const Seat& seat : roster.seats) {
    if (seat.gpu)
      budget(need_on_gpu(seat, *seat.gpu, plan, roster, [](const Seat& /*seat*/) { return true; }));
  }
  // The costs by which stages are chosen are those of cores.
  settings.ffn_cores_per_core = plan.uses_gpus() ? 0 : ffn_cores_per_core(machines);
  return settings;
}

void deploy_newcomer(HostId host, const ClusterPlan& plan, const Settings& settings, Roster& roster) {
  deal_gpus(plan, roster);
  const auto is_its_own = [&](const Seat& seat) { return seat.host == host; };
  for (const Seat& seat : roster.seats) {
    if (!is_its_own(seat)) continue;
    check_seat(seat, plan, roster);
    if (seat.gpu)
      budget_memory(plan, settings.kv_cache_bytes, need_on_gpu(seat, *seat.gpu, plan, roster, is_its_own));
  }
  budget_memory(plan, settings.kv_cache_bytes, demand_of(is_its_own, plan, roster).memory);
}

protocol::Assignment assignment_of(const Seat& seat, const ClusterPlan& plan, const Settings& settings,
                                   const Roster& roster) {
  protocol::Assignment assignment{seat.id,
                                  seat.role,
                                  seat.part,
                                  threads_of(seat, plan, roster),
                                  numa_node_of(seat, roster),
                                  find_ucx_peer(seat, plan, roster) ? ucx_ip_of(seat, roster) : "",
                                  settings,
                                  seat.gpu};
  if (plan.has_fabric()) {
    const auto is_near = [&](const Seat& other) {
      return roster.machine_of(other) == roster.machine_of(seat);
    };
    assignment.fabric = {seat.id,
                         settings.ffn_ranks,
                         static_cast<int>(roster.seats.size()),
                         plan.window_bytes,
                         roster.seats.front().occupant.whereabouts.fabric_id,
                         std::ranges::all_of(roster.seats, is_near)};
  }
  if (seat.is_ffn() || seat.part > 0) assignment.settings.token_bytes = {};
  return assignment;
}

bool uses_ucx(const Seat& first, const Seat& second, const ClusterPlan& plan, const Roster& roster) {
  const std::optional<HostId> here = roster.machine_of(first);
  const std::optional<HostId> there = roster.machine_of(second);
  return first.role != second.role && here && there && !plan.has_fabric() &&
         (plan.transport == TransportChoice::ucx || here != there);
}

// A host beside the front end may have joined over loopback, which is no use to other machines.
const std::string& ucx_ip_of(const Seat& seat, const Roster& roster) {
  return roster.machine_of(seat) == kOwnHost ? roster.hosts.at(kOwnHost).ip : roster.host_of(seat).ip;
}

}  // namespace cleave
