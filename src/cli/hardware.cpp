#include "cli/hardware.hpp"

#include <functional>

#include "cpu/cpu_device.hpp"
#include "cuda/backend.hpp"

namespace cleave::cli {

protocol::InstructionSets instruction_sets_here() {
  const std::string_view fastest = cpu::choose_instruction_set().name;
  protocol::InstructionSets names;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    if (set.runs_here) names.emplace_back(set.name);
    if (set.name == fastest) break;
  }
  return names;
}

std::vector<GpuFacts> gpus_for(const planning::ClusterOptions& options) {
  const auto needs_gpu = [&](protocol::Role role) {
    return options.is_on_gpu(role) && options.own_ranks(role) > 0;
  };
  if (!needs_gpu(protocol::Role::attention) && !needs_gpu(protocol::Role::ffn)) return {};
  std::vector<GpuFacts> gpus = cuda::survey_gpus();
  if (options.has_fabric()) cuda::require_nvshmem();
  return gpus;
}

worker::RankHardware open_hardware(const protocol::Assignment& assignment) {
  if (!assignment.device.gpu) {
    cpu::Threads plan = assignment.numa_nodes.empty()
                            ? cpu::Threads::anywhere(assignment.threads)
                            : cpu::Threads{assignment.numa_nodes, make_numa_binder()};
    plan.projected = assignment.settings.projected_threads;
    return {cpu::make_device(cpu::find_instruction_set(assignment.device.instruction_set), std::move(plan))};
  }
  if (assignment.fabric) cuda::configure_nvshmem(*assignment.fabric);
  std::unique_ptr<cuda::Gpu> gpu =
      cuda::open_gpu({*assignment.device.gpu, assignment.threads, assignment.device.uses_graphs});
  worker::RankHardware hardware{.pin = std::bind_front(&cuda::Gpu::pin, gpu.get())};
  if (assignment.fabric) hardware.fabric = cuda::make_nvshmem_fabric(*gpu, *assignment.fabric);
  hardware.device = std::move(gpu);
  return hardware;
}

}  // namespace cleave::cli
