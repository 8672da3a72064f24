#include "control/numa_assignment.hpp"

#include <algorithm>

namespace cleave::control {
namespace {

/// The two roles take turns, so each must have the whole machine. The ranks of one role work at once, so they
/// divide the nodes if that comes out even, and otherwise all use all.
std::span<const NumaNode> share_of_nodes(const RankSlot& slot, const Membership& membership) {
  const Host& host = membership.host_of(slot);
  const auto is_alike = [&](const RankSlot& other) {
    return other.role == slot.role && membership.machine_of(other) == host.machine &&
           membership.host_of(other).numa_nodes == host.numa_nodes;
  };
  const std::span<const NumaNode> nodes = host.numa_nodes;
  const std::size_t ranks = std::ranges::count_if(membership.slots(), is_alike);
  const std::size_t place = std::ranges::count_if(membership.slots().first(slot.id), is_alike);
  if (std::ranges::adjacent_find(nodes, std::not_equal_to{}, &NumaNode::cores) != nodes.end()) return nodes;
  if (ranks % nodes.size() == 0) return nodes.subspan(place % nodes.size(), 1);
  if (nodes.size() % ranks == 0) return nodes.subspan(place * nodes.size() / ranks, nodes.size() / ranks);
  return nodes;
}

}  // namespace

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

std::vector<NumaNode> numa_nodes_of(const RankSlot& slot, int asked_threads, const Membership& membership) {
  const Host& host = membership.host_of(slot);
  if (slot.gpu || host.numa_nodes.size() < 2) return {};
  const std::span<const NumaNode> nodes = share_of_nodes(slot, membership);
  // A cgroup's quota may allow the host fewer threads than its nodes have cores.
  const auto usable =
      static_cast<int>(std::int64_t{host.cores} * count_cores(nodes) / count_cores(host.numa_nodes));
  return deal_threads(asked_threads > 0 ? asked_threads : std::max(usable, 1), nodes);
}

}  // namespace cleave::control
