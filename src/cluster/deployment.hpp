#pragma once

#include <string_view>
#include <vector>

#include "cluster/roster.hpp"

// The decisions that must wait until every host has joined, and is known to be on this or that machine.
namespace cleave {

struct Deployment {
  std::vector<protocol::Assignment> assignments;  // by RankId
  std::vector<std::int64_t> expert_bytes;         // by FFN rank
};

/// Shares out experts, memory and cores. Throws if a host cannot do its part.
Deployment deploy(const ClusterPlan& plan, const Roster& roster);

/// A rank's links, once all have told their whereabouts. Each link's key is derived from `secret`.
protocol::Links links_of(protocol::RankId rank, const ClusterPlan& plan, const Roster& roster,
                         std::string_view secret);

}  // namespace cleave
