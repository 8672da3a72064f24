#pragma once

#include <memory>
#include <vector>

#include "base/host.hpp"
#include "tensor/device.hpp"
#include "transport/fabric.hpp"

// All that the program sees of CUDA. In a build without it, these functions throw an Error that says so.
namespace cleave::cuda {

class Queue;

/// A Device whose operations are queued on one CUDA stream, and return before they have run.
class Gpu : public Device {
 public:
  /// Lets kernels read and write the channel's slots.
  virtual std::shared_ptr<transport::Channel> pin(std::shared_ptr<transport::Channel> channel) = 0;
  virtual const std::shared_ptr<Queue>& queue() const = 0;
  /// The batches of launches that have run as graphs.
  virtual std::int64_t graph_replays() const = 0;
};

struct GpuOptions {
  int index = 0;    // among those that are visible
  int threads = 1;  // to read weights with
  bool uses_graphs = true;
};

/// The visible GPUs, of which there is at least one. It resets them, so none may be open in this process.
std::vector<GpuFacts> survey_gpus();
/// Makes it the calling thread's GPU.
std::unique_ptr<Gpu> open_gpu(GpuOptions options);

void require_nvshmem();
/// NVSHMEM takes its settings from the environment, so call this before CUDA starts threads that read that.
void configure_nvshmem(const transport::FabricMember& membership);
std::unique_ptr<transport::Fabric> make_nvshmem_fabric(const Gpu& gpu, transport::FabricMember membership);

}  // namespace cleave::cuda
