#pragma once

#include <string>

#include "control/membership.hpp"

// The decisions that depend on which hosts have joined, and on which machines they are.
namespace cleave::control {

/// Shares out experts, memory and cores among the first hosts to fill the membership, for good. Throws if one
/// cannot do its part.
protocol::Settings deploy(const planning::ClusterPlan& plan, Membership& membership);

/// Deals out the GPUs of a host that has joined since. Throws unless it can do its part.
void deploy_newcomer(HostId host, const planning::ClusterPlan& plan, const protocol::Settings& settings,
                     Membership& membership);

protocol::Assignment assignment_of(const RankSlot& slot, const planning::ClusterPlan& plan,
                                   const protocol::Settings& settings, const Membership& membership);

}  // namespace cleave::control
