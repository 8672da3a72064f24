#include "control/gpu_assignment.hpp"

#include <algorithm>

namespace cleave::control {
namespace {

bool is_on(const RankSlot& slot, const GpuFacts& gpu, const Membership& membership) {
  return slot.gpu && membership.host_of(slot).gpus[*slot.gpu].id == gpu.id;
}

}  // namespace

void assign_gpus(const ClusterPlan& plan, Membership& membership) {
  const auto ranks_on = [&](const GpuFacts& gpu) {
    return std::ranges::count_if(membership.slots(),
                                 [&](const RankSlot& slot) { return is_on(slot, gpu, membership); });
  };
  for (const Role role : {Role::attention, Role::ffn}) {
    for (const RankSlot& slot : membership.slots()) {
      if (slot.role != role || !plan.is_on_gpu(role) || !slot.host || slot.gpu) continue;
      const std::vector<GpuFacts>& gpus = membership.host_of(slot).gpus;
      membership.set_gpu(slot.id,
                         static_cast<int>(std::ranges::min_element(gpus, {}, ranks_on) - gpus.begin()));
    }
  }
}

bool share_gpu(const RankSlot& first, const RankSlot& second, const Membership& membership) {
  return first.gpu && is_on(second, membership.host_of(first).gpus[*first.gpu], membership);
}

}  // namespace cleave::control
