#pragma once

#include "control/membership.hpp"

// Which rank has which GPU.
namespace cleave::control {

/// Gives each slot that needs a GPU the least occupied one of its host. Attention ranks choose first.
void assign_gpus(const ClusterPlan& plan, Membership& membership);

/// Whether both are on the same GPU, even as ranks of different hosts.
bool share_gpu(const RankSlot& first, const RankSlot& second, const Membership& membership);

}  // namespace cleave::control
