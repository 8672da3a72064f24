#pragma once

#include "control/membership.hpp"

// Kernels of different instruction sets round differently. So that a failover changes no bit, ranks that can
// replace each other use the same one.
namespace cleave::control {

/// Fixes for each planned slot the fastest instruction set of all the hosts whose ranks could replace it.
void choose_common_isa(const ClusterPlan& plan, Membership& membership);

/// Throws unless a host that joins later can run the instruction sets of its slots.
void check_common_isa(HostId host, const Membership& membership);

}  // namespace cleave::control
