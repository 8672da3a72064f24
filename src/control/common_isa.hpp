#pragma once

#include "control/membership.hpp"

// Kernels of different instruction sets round differently, so ranks that can replace each other use one set.
namespace cleave::control {

/// Gives each planned slot, for good, the fastest set that all the hosts of its stand-ins have.
void choose_common_isa(const planning::ClusterPlan& plan, Membership& membership);

/// Throws unless a host that has joined since can run the sets of its slots.
void check_common_isa(HostId host, const Membership& membership);

}  // namespace cleave::control
