#pragma once

#include <span>

#include "cpu/matmul_plan.hpp"
#include "cpu/packed_activations.hpp"
#include "tensor/device.hpp"

namespace cleave::cpu {

/// Spreads dense and expert matmuls over the threads.
class Matmul {
 public:
  struct Dense {
    Tensor x;
    const PackedWeight* weight;
    Tensor out;
  };

  explicit Matmul(Workers& workers) : workers_(workers) {}

  /// All in one job. An input that several share is packed once for each format.
  void dense(std::span<const Dense> matmuls);
  void experts(std::span<const ExpertGroup> groups);
  void gate_and_up(Tensor rows, const Expert& expert, Tensor out);

 private:
  /// The rows of some experts' routes, numbered through.
  struct ExpertBatch {
    std::vector<const ExpertGroup*> first_groups;  // by expert, as are the next two
    std::vector<MatmulRows> gates, downs;
    std::span<const std::byte* const> gate_inputs, up_inputs;  // by route, as are the next two
    std::vector<std::byte*> intermediates, outputs;
  };

  void gather_routes(std::span<const ExpertGroup> groups);
  void run_gate_and_up();
  void run_down();

  Workers& workers_;
  PackedActivations activations_{workers_};
  // Kept between calls: at decode, allocating them would be much of the serial work between two jobs.
  std::vector<PackedActivations::Source> sources_;
  std::vector<MatmulRows> shapes_;
  ExpertBatch batch_;
  Workspace intermediates_;  // the experts' SwiGLU outputs, packed for `down`
};

}  // namespace cleave::cpu
