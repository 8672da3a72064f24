#include "control/thread_assignment.hpp"

#include <algorithm>
#include <span>

namespace cleave::control {
namespace {

/// A core or two that are reserved for the system should not change the layout.
bool are_about_equal(std::span<const NumaNode> nodes) {
  const auto [least, most] = std::ranges::minmax(nodes, {}, &NumaNode::cores);
  return 5 * least.cores >= 4 * most.cores;
}

/// For the rank at `place` among so many. Unless the nodes divide evenly, every rank uses all.
std::span<const NumaNode> share_of_nodes(std::span<const NumaNode> nodes, std::size_t place,
                                         std::size_t ranks) {
  if (!are_about_equal(nodes)) return nodes;
  if (ranks % nodes.size() == 0) return nodes.subspan(place % nodes.size(), 1);
  if (nodes.size() % ranks == 0) return nodes.subspan(place * nodes.size() / ranks, nodes.size() / ranks);
  return nodes;
}

/// In proportion to their cores. Leaves out the nodes that get none.
std::vector<NumaNode> deal_threads(int threads, std::span<const NumaNode> nodes) {
  std::vector<NumaNode> dealt;
  std::int64_t cores_left = count_cores(nodes);
  for (const NumaNode& node : nodes) {
    const auto own = static_cast<int>((std::int64_t{threads} * node.cores + cores_left / 2) / cores_left);
    if (own > 0) dealt.push_back({node.index, own});
    threads -= own;
    cores_left -= node.cores;
  }
  return dealt;
}

}  // namespace

RankThreads assign_threads(const RankSlot& slot, int asked_count, const Membership& membership) {
  const Host& host = membership.host_of(slot);
  // A running rank is never bound again, so the planned ones ignore those that were added and may leave.
  const auto is_alike = [&](const RankSlot& other) {
    return other.id == slot.id || (other.role == slot.role && (slot.is_added || !other.is_added) &&
                                   membership.machine_of(other) == host.machine &&
                                   membership.host_of(other).numa_nodes == host.numa_nodes);
  };
  const std::int64_t ranks = std::ranges::count_if(membership.slots(), is_alike);
  const bool is_numa = host.numa_nodes.size() > 1 && !slot.gpu;
  std::span<const NumaNode> nodes = host.numa_nodes;
  std::int64_t cores = host.cores;  // within a cgroup's quota
  std::int64_t sharers = ranks;
  if (is_numa && !slot.is_added) {
    nodes = share_of_nodes(nodes, std::ranges::count_if(membership.slots().first(slot.id), is_alike), ranks);
    cores = std::max<std::int64_t>(cores * count_cores(nodes) / count_cores(host.numa_nodes), 1);
    sharers = ranks * std::ssize(nodes) / std::ssize(host.numa_nodes);
  }
  // Ranks seldom have equal work, and one thread could not take over the core of a rank that has finished.
  const auto share = static_cast<int>(std::max(cores / sharers, std::min<std::int64_t>(cores, 2)));
  const int count = asked_count > 0 ? asked_count : share;
  // With fewer threads than nodes, every rank and every container would pick the same few.
  if (!is_numa || count < std::ssize(nodes)) return {count};
  return {count, deal_threads(count, nodes)};
}

}  // namespace cleave::control
