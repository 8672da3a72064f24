#include "control/deployment.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <limits>

#include "base/log.hpp"
#include "control/common_isa.hpp"
#include "control/gpu_assignment.hpp"
#include "control/link_routes.hpp"
#include "control/thread_assignment.hpp"
#include "exchange/resident_experts.hpp"
#include "placement/shares.hpp"
#include "planning/memory_budget.hpp"
#include "planning/working_memory.hpp"
#include "ranks/cache_size.hpp"

namespace cleave::control {
namespace {

/// What some ranks need of the memory and the cores that they share.
struct Demand {
  HostId host = kOwnHost;  // one of theirs
  planning::MemoryNeed memory;
  int cores = 0;
  int attention_threads = 0;
  int ffn_threads = 0;

  bool roles_share_cores() const {
    return attention_threads > 0 && ffn_threads > 0 && attention_threads + ffn_threads > cores;
  }
};

int asked_threads(const RankSlot& slot, const ClusterPlan& plan, const Membership& membership) {
  const int own = membership.host_of(slot).threads;
  return own > 0 ? own : slot.is_ffn() ? plan.ffn_threads : plan.attention_threads;
}

void add_need(const RankSlot& slot, const ClusterPlan& plan, const Membership& membership,
              planning::MemoryNeed& need) {
  need.add_rank(
      slot.role, slot.is_ffn() ? slot.partition : slot.shard,
      slot.is_ffn() ? membership.partition_bytes(slot.partition) : plan.weights.of_shard[slot.shard]);
}

/// The exchange buffers at a rank's end of its links. A GPU pins them, and so they take their whole size.
void add_links(const RankSlot& slot, const SlotFilter& is_among, const ClusterPlan& plan,
               const Membership& membership, planning::MemoryNeed& need) {
  if (plan.has_fabric()) return;
  for (const RankSlot& peer : membership.slots()) {
    if (peer.role == slot.role || (peer.is_added && !peer.host)) continue;
    const bool is_shared = transport_between(slot, peer, plan, membership) == protocol::Transport::shm;
    if (is_shared && slot.is_ffn() && is_among(peer)) continue;  // counted with the attention rank
    if (slot.gpu || (is_shared && peer.gpu)) {
      need.fixed_bytes += plan.window_bytes;
    } else {
      need.links.push_back(slot.is_ffn() ? slot.partition : peer.partition);
    }
  }
}

/// The need on a rank's GPU, of those ranks on it that have yet to load.
planning::MemoryNeed need_on_gpu(const RankSlot& slot, int gpu, const ClusterPlan& plan,
                                 const Membership& membership, const SlotFilter& is_to_load) {
  const std::string host =
      membership.hosts().size() > 1 ? " of " + membership.name_of(slot.host.value_or(kOwnHost)) : "";
  planning::MemoryNeed need{.free_bytes = membership.host_of(slot).gpus[gpu].free_bytes,
                            .is_gpu = true,
                            .place = fmt::format(" on GPU {}{}", gpu, host)};
  for (const RankSlot& other : membership.slots()) {
    if (is_to_load(other) && share_gpu(slot, other, membership)) add_need(other, plan, membership, need);
  }
  return need;
}

Demand demand_of(const SlotFilter& is_among, const ClusterPlan& plan, const Membership& membership) {
  Demand demand{.host = std::numeric_limits<HostId>::max()};
  for (const RankSlot& slot : membership.slots()) {
    if (!slot.host || !is_among(slot)) continue;
    const Host& host = membership.host_of(slot);
    const int threads = assign_threads(slot, asked_threads(slot, plan, membership), membership).count;
    demand.host = std::min(demand.host, *slot.host);
    demand.memory.free_bytes = std::max(demand.memory.free_bytes, host.free_memory_bytes);
    demand.memory.fixed_bytes += planning::process_bytes(slot.gpu ? 1 : threads);
    if (slot.is_leader()) demand.memory.fixed_bytes += ranks::disk_buffer_bytes(plan.shape, plan.settings);
    if (!slot.gpu) add_need(slot, plan, membership, demand.memory);
    add_links(slot, is_among, plan, membership, demand.memory);
    demand.cores = std::max(demand.cores, host.cores);
    (slot.is_ffn() ? demand.ffn_threads : demand.attention_threads) += threads;
  }
  if (demand.host == kOwnHost) demand.memory.fixed_bytes += planning::kFrontEndBytes;
  if (membership.hosts().size() > 1) demand.memory.place = " on " + membership.name_of(demand.host);
  return demand;
}

/// One for each value of `group_of`.
std::vector<Demand> demands_by(const std::function<std::optional<HostId>(const RankSlot&)>& group_of,
                               const ClusterPlan& plan, const Membership& membership) {
  std::map<std::optional<HostId>, Demand> groups;
  for (const RankSlot& slot : membership.slots()) {
    const std::optional<HostId> group = group_of(slot);
    if (group && !groups.contains(group))
      groups[group] =
          demand_of([&](const RankSlot& other) { return group_of(other) == group; }, plan, membership);
  }
  std::vector<Demand> demands(groups.size());
  std::ranges::transform(groups, demands.begin(), [](const auto& group) { return group.second; });
  return demands;
}

/// 0 if the two roles anywhere take turns on the same cores, as micro-batches then overlap nothing.
double ffn_cores_per_core(const std::vector<Demand>& machines) {
  int attention_cores = 0;
  int ffn_cores = 0;
  for (const Demand& demand : machines) {
    if (demand.roles_share_cores()) return 0;
    attention_cores += std::min(demand.attention_threads, demand.cores);
    ffn_cores += std::min(demand.ffn_threads, demand.cores);
  }
  return 1.0 * ffn_cores / std::max(attention_cores, 1);
}

const RankSlot* find_peer(const RankSlot& slot, protocol::Transport transport, const ClusterPlan& plan,
                          const Membership& membership) {
  const auto peer = std::ranges::find_if(membership.slots(), [&](const RankSlot& other) {
    return transport_between(slot, other, plan, membership) == transport;
  });
  return peer == membership.slots().end() ? nullptr : &*peer;
}

void check_slot(const RankSlot& slot, const ClusterPlan& plan, const Membership& membership) {
  if (const RankSlot* peer = find_peer(slot, protocol::Transport::tls, plan, membership);
      peer && plan.transport == planning::TransportChoice::shm) {
    throw Error("--transport shm cannot link {} with {}, which is on another machine; use --transport auto",
                membership.name_of(slot), membership.name_of(*peer));
  }
  // NVSHMEM lets members share a GPU if they never wait for each other on it. But they take turns there.
  const bool needs_own_gpu = plan.has_fabric() && std::getenv("CLEAVE_NVSHMEM_SHARES_GPUS") == nullptr;
  for (const RankSlot& other : membership.slots().first(needs_own_gpu ? slot.id : 0)) {
    if (!share_gpu(slot, other, membership)) continue;
    throw Error(
        "--transport nvshmem needs a GPU for each rank, but {} and {} would share one; see "
        "CUDA_VISIBLE_DEVICES, or use --transport auto",
        membership.name_of(other), membership.name_of(slot));
  }
  const std::int64_t limit = membership.expert_limit(membership.host_of(slot));
  if (slot.is_ffn() && limit > 0 && membership.partition_bytes(slot.partition) > limit) {
    throw Error(
        "the experts of {} take {}, and its --expert-memory is {}; a rank that fills a vacancy needs room "
        "for all of them",
        membership.name_of(slot), format_byte_size(membership.partition_bytes(slot.partition)),
        format_byte_size(limit));
  }
}

placement::Placement place_experts(const ClusterPlan& plan, const Membership& membership) {
  if (const std::optional<placement::Placement>& former = membership.former_placement()) {
    placement::Placement::Table table = former->table();
    table.layers.resize(plan.shape.layers.size());  // without a drafter that was dropped
    return placement::Placement(std::move(table));
  }
  placement::PlacementOptions options = plan.settings.placement_options();
  std::vector<std::int64_t> limits;
  // Machines are numbered in rank order, so that the next front end gives the same hosts the same placement.
  std::map<std::optional<HostId>, int> machines;
  for (const RankSlot& slot : membership.slots().first(options.ffn_ranks)) {
    limits.push_back(membership.expert_limit(membership.host_of(slot)));
    const int machine = machines.emplace(membership.machine_of(slot), machines.size()).first->second;
    if (options.copies > 1) options.machines.push_back(machine);
  }
  return placement::place_within(limits, plan.shape.layers, plan.weights.of_expert, options);
}

/// Places the experts, and sizes the step and the cache to the memory that they leave.
Settings fit_to_hosts(const ClusterPlan& plan, Membership& membership) {
  Settings settings = plan.settings;
  membership.set_placement(place_experts(plan, membership));
  for (const RankSlot& slot : membership.slots()) {
    if (slot.host) check_slot(slot, plan, membership);
  }

  // A host may have a limit of its own, and shares its machine's memory with others.
  const std::vector<Demand> hosts = demands_by(&RankSlot::host, plan, membership);
  const std::vector<Demand> machines =
      demands_by(std::bind_front(&Membership::machine_of, &membership), plan, membership);
  std::vector<planning::MemoryNeed> needs;
  for (const auto* demands : {&hosts, &machines}) {
    for (const Demand& demand : *demands) needs.push_back(demand.memory);
  }
  const auto need_beside = [&](const RankSlot& slot) {
    return need_on_gpu(slot, *slot.gpu, plan, membership, any_slot);
  };
  // For each rank, since hosts that share a GPU may have seen different amounts of it free.
  for (const RankSlot& slot : membership.slots()) {
    if (slot.gpu) needs.push_back(need_beside(slot));
  }
  planning::fit_to_memory(plan, membership.placement(), needs, settings);
  for (const RankSlot& slot : membership.slots()) {
    if (slot.gpu)
      membership.set_resident_bytes(slot.id, planning::resident_bytes(plan, need_beside(slot), settings));
  }
  // The cost model that chooses the number of micro-batches knows only CPUs.
  settings.ffn_cores_per_core = plan.uses_gpus() ? 0 : ffn_cores_per_core(machines);
  return settings;
}

/// The shards of an attention rank's replica that are beside any rank of each partition.
std::vector<std::vector<int>> shards_by_partition(const RankSlot& attention, const Membership& membership) {
  std::vector<std::vector<int>> partitions(membership.placement().ffn_ranks());
  for (const RankSlot& slot : membership.slots()) {
    if (!slot.is_ffn() || !slot.host) continue;
    std::vector<int> shards;
    std::ranges::set_union(partitions[slot.partition], membership.shards_beside(slot, attention),
                           std::back_inserter(shards));
    partitions[slot.partition] = std::move(shards);
  }
  return partitions;
}

}  // namespace

Settings deploy(ClusterPlan& plan, Membership& membership) {
  assign_gpus(plan, membership);
  choose_common_isa(plan, membership);
  Settings settings = planning::fit_with_drafter(plan, [&] { return fit_to_hosts(plan, membership); });
  if (settings.batch.tokens < plan.settings.batch.tokens) {
    log::info("memory is short, so a step has {} tokens in place of {}; --max-num-batched-tokens sets that",
              settings.batch.tokens, plan.settings.batch.tokens);
  }
  return settings;
}

void deploy_late_host(HostId host, const ClusterPlan& plan, const Settings& settings,
                      Membership& membership) {
  assign_gpus(plan, membership);
  check_common_isa(host, membership);
  const auto is_its_own = [&](const RankSlot& slot) { return slot.host == host; };
  for (const RankSlot& slot : membership.slots()) {
    if (!is_its_own(slot)) continue;
    check_slot(slot, plan, membership);
    if (!slot.gpu) continue;
    const planning::MemoryNeed need = need_on_gpu(slot, *slot.gpu, plan, membership, is_its_own);
    planning::check_memory(plan, membership.placement(), need, settings);
    membership.set_resident_bytes(slot.id, planning::resident_bytes(plan, need, settings));
  }
  // An FFN rank beyond --ffn-ranks gives every attention rank another link, so their hosts are judged again.
  const auto judged_host = [&](const RankSlot& slot) {
    return is_its_own(slot) || (!slot.is_ffn() && membership.machine_of(slot)) ? slot.host : std::nullopt;
  };
  std::vector<Demand> demands = demands_by(judged_host, plan, membership);
  // The memory that it found free must also do for its machine's other ranks that have yet to load.
  const auto loads_there = [&](const RankSlot& slot) {
    return !slot.is_loaded() && membership.machine_of(slot) == membership.hosts().at(host).machine;
  };
  demands.push_back(demand_of(loads_there, plan, membership));
  for (const Demand& demand : demands)
    planning::check_memory(plan, membership.placement(), demand.memory, settings);
}

std::int64_t room_for_experts(int partition, const SlotFilter& is_taker, const ClusterPlan& plan,
                              const Settings& settings, const Membership& membership) {
  const auto part_of_pool = [&](const RankSlot& taker, const SlotFilter& is_among) -> std::int64_t {
    const auto takers = std::ranges::count_if(
        membership.slots(), [&](const RankSlot& slot) { return is_among(slot) && is_taker(slot); });
    try {
      const planning::MemoryNeed need = demand_of(is_among, plan, membership).memory;
      const std::int64_t unused = planning::unused_bytes(plan, membership.placement(), need, settings);
      // An eighth is for the padding of experts, and for the rows that come with them. What a rank has given
      // away is known to fit.
      const std::int64_t given = taker.most_expert_bytes - membership.partition_bytes(partition);
      return std::max(unused / 8 * 7 / takers, std::min(given, unused));
    } catch (const Error&) {
      return 0;
    }
  };
  std::vector<std::int64_t> rooms;
  for (const RankSlot* slot : membership.ranks_with(partition)) {
    if (!is_taker(*slot)) return 0;
    rooms.push_back(part_of_pool(*slot, [&](const RankSlot& other) { return other.host == slot->host; }));
    rooms.push_back(part_of_pool(*slot, [&](const RankSlot& other) {
      return membership.machine_of(other) == membership.machine_of(*slot);
    }));
    if (const std::int64_t limit = membership.expert_limit(membership.host_of(*slot)); limit > 0)
      rooms.push_back(limit - membership.partition_bytes(partition));
  }
  return rooms.empty() ? 0 : std::ranges::min(rooms);
}

protocol::Assignment assignment_of(const RankSlot& slot, const ClusterPlan& plan, const Settings& settings,
                                   const Membership& membership) {
  const auto is_near = [&](const RankSlot& other) {
    return membership.machine_of(other) == membership.machine_of(slot);
  };
  const int asked = asked_threads(slot, plan, membership);
  auto [threads, numa_nodes] = assign_threads(slot, asked, membership);
  protocol::Assignment assignment{
      .id = slot.id,
      .role = slot.role,
      .shard = slot.shard,
      .partition = slot.partition,
      .settings = settings,
      .placement = membership.placement_for(slot),
      .device = {asked, slot.gpu, membership.instruction_set_of(slot), !settings.enforce_eager},
      .threads = threads,
      .numa_nodes = std::move(numa_nodes),
      .shares_cores =
          !slot.is_ffn() && !plan.uses_gpus() && demand_of(is_near, plan, membership).roles_share_cores()};
  if (find_peer(slot, protocol::Transport::ucx, plan, membership))
    assignment.ucx_ip = ucx_ip_of(slot, membership);
  if (plan.has_fabric()) {
    assignment.fabric = {slot.id,
                         settings.ffn_ranks,
                         static_cast<int>(membership.slots().size()),
                         plan.window_bytes,
                         membership.slots().front().process.endpoints.fabric_id,
                         std::ranges::all_of(membership.slots(), is_near)};
  }
  if (!slot.is_ffn()) assignment.shards_beside = shards_by_partition(slot, membership);
  if (!slot.is_leader()) assignment.settings.token_bytes = {};
  if (!slot.is_ffn() && plan.has_resident_experts())
    assignment.settings.resident_slots =
        exchange::resident_slots(plan.shape.layers, plan.weights.of_expert, slot.resident_bytes);
  return assignment;
}

}  // namespace cleave::control
