#pragma once

#include "cluster/roster.hpp"

// Kernels of different instruction sets round differently, so ranks that can replace each other use one set.
namespace cleave {

/// Gives each planned seat, for good, the fastest set that all the hosts of its stand-ins have.
void choose_common_kernels(const ClusterPlan& plan, Roster& roster);

/// Throws unless a host that has joined since can run the sets of its seats.
void check_common_kernels(HostId host, const Roster& roster);

}  // namespace cleave
