#pragma once

#include <vector>

#include "cluster/cluster_plan.hpp"
#include "cluster/rank_hardware.hpp"

// The one place that picks a Device.
namespace cleave {

/// Up to the one that CLEAVE_ISA names.
protocol::InstructionSets instruction_sets_here();

/// The GPUs for the front end's own ranks, if those need any. Throws if this machine or build cannot do it.
std::vector<GpuFacts> gpus_for(const ClusterOptions& options);

RankHardware open_hardware(const protocol::Assignment& assignment, int threads);

}  // namespace cleave
