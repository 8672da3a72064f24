#pragma once

#include <string>

#include "control/membership.hpp"

// The decisions that depend on which hosts have joined, and on which machines they are.
namespace cleave::control {

/// Decides the placement, the GPUs, the instruction sets and the memory budget, once every planned slot has a
/// host. It drops the plan's drafter if that does not fit. Throws if a host cannot run its ranks.
Settings deploy(ClusterPlan& plan, Membership& membership);

/// For a host that joins after that: assigns its GPUs, and throws unless it can run its ranks.
void deploy_late_host(HostId host, const ClusterPlan& plan, const Settings& settings, Membership& membership);

/// How many more bytes of experts every rank of a partition can hold, if each machine's free memory is
/// divided among the ranks that pass `is_taker`.
std::int64_t room_for_experts(int partition, const SlotFilter& is_taker, const ClusterPlan& plan,
                              const Settings& settings, const Membership& membership);

protocol::Assignment assignment_of(const RankSlot& slot, const ClusterPlan& plan, const Settings& settings,
                                   const Membership& membership);

}  // namespace cleave::control
