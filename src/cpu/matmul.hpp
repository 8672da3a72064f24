#pragma once

#include <span>

#include "cpu/packed_activations.hpp"

namespace cleave::cpu {

/// Spreads dense and expert matmuls over the threads.
class Matmul {
 public:
  explicit Matmul(Workers& workers) : workers_(workers) {}

  /// As Device::linear_by_group.
  void linear(Tensor x, std::span<const PackedWeight* const> weights, Tensor out);
  void experts(std::span<const ExpertGroup> groups);

 private:
  void run_alike_experts(std::span<const ExpertGroup> groups);

  Workers& workers_;
  PackedActivations activations_{workers_};
  Workspace intermediates_;  // the experts' SwiGLU outputs, packed for `down`
};

}  // namespace cleave::cpu
