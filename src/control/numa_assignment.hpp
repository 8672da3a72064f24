#pragma once

#include <span>
#include <vector>

#include "control/membership.hpp"

namespace cleave::control {

/// Deals `threads` to `nodes` in proportion to their cores, and leaves out those that get none.
std::vector<NumaNode> deal_threads(int threads, std::span<const NumaNode> nodes);

/// The NUMA nodes of a rank, each with its threads there as its cores. None where there is no choice to make.
/// `asked_threads` may be 0.
std::vector<NumaNode> numa_nodes_of(const RankSlot& slot, int asked_threads, const Membership& membership);

}  // namespace cleave::control
