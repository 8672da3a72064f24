#pragma once

#include <string>

#include "cluster/roster.hpp"

// The decisions that depend on which hosts have joined, and on which machines they are.
namespace cleave {

/// Shares out experts, memory and cores among the first hosts to fill the roster, for good. Throws if one
/// cannot do its part.
Settings deploy(const ClusterPlan& plan, Roster& roster);

/// Deals out the GPUs of a host that has joined since. Throws unless it can do its part.
void deploy_newcomer(HostId host, const ClusterPlan& plan, const Settings& settings, Roster& roster);

protocol::Assignment assignment_of(const Seat& seat, const ClusterPlan& plan, const Settings& settings,
                                   const Roster& roster);

}  // namespace cleave
