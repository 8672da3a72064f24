#pragma once

#include <vector>

#include "planning/cluster_plan.hpp"
#include "worker/rank_hardware.hpp"

// The only code that chooses between the CPU and CUDA back ends.
namespace cleave::cli {

/// The instruction sets that this processor runs, up to the one that CLEAVE_ISA names.
protocol::InstructionSets instruction_sets_here();

/// The GPUs for the front end's own ranks, if those need any. Throws if this machine or build cannot do it.
std::vector<GpuFacts> gpus_for(const planning::ClusterOptions& options);

worker::RankHardware open_hardware(const protocol::Assignment& assignment);

}  // namespace cleave::cli
