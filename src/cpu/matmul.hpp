#pragma once

#include <span>
#include <vector>

#include "cpu/packed_activations.hpp"

namespace cleave::cpu {

/// Spreads matrix products over the threads.
class Matmul {
 public:
  explicit Matmul(Workers& workers) : workers_(workers) {}

  /// As Device::linear_by_group.
  void linear(Tensor x, std::span<const PackedWeight* const> weights, Tensor out);
  void experts(std::span<const ExpertGroup> groups);

 private:
  /// One product of a job: `rows` consecutive operands, with a weight of `outputs` outputs.
  struct Shape {
    int first_row;
    int rows;
    int outputs;
  };
  struct Task {
    int product;
    int first_row;
    int rows;
    int first_output;
    int outputs;
  };

  /// Cuts the products into tasks, at multiples of `granule` outputs.
  std::vector<Task> plan(std::span<const Shape> products, int granule) const;
  void run_alike_experts(std::span<const ExpertGroup> groups);

  Workers& workers_;
  PackedActivations operands_{workers_};
  Workspace activations_;
};

}  // namespace cleave::cpu
