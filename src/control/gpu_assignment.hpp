#pragma once

#include "control/membership.hpp"

// Which rank has which GPU.
namespace cleave::control {

/// Gives each slot that needs one the first of its host's GPUs that has the fewest ranks, attention first.
void assign_gpus(const planning::ClusterPlan& plan, Membership& membership);

/// Whether both are on the same GPU, even as ranks of different hosts.
bool share_gpu(const RankSlot& first, const RankSlot& second, const Membership& membership);

}  // namespace cleave::control
