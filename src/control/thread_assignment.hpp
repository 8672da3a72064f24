#pragma once

#include <vector>

#include "control/membership.hpp"

namespace cleave::control {

struct RankThreads {
  int count = 1;
  std::vector<NumaNode>
      numa_nodes;  // with its threads on each as their cores; empty if it is not to be bound
};

/// The two roles take turns, so each has the whole machine. The ranks of one role work at once, so they
/// divide it. An `asked_count` other than 0 replaces the rank's share of the cores.
RankThreads assign_threads(const RankSlot& slot, int asked_count, const Membership& membership);

}  // namespace cleave::control
