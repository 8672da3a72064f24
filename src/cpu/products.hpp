#pragma once

#include <span>
#include <vector>

#include "cpu/packed_weight.hpp"

namespace cleave::cpu {

/// Spreads matrix products over the threads.
class Products {
 public:
  explicit Products(Workers& workers) : workers_(workers) {}

  void linear(Tensor x, const Weight& weight, Tensor out);
  void experts(const ExpertArgs& args);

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
  /// The rows of `x` as operands for `weight`, good until the next call.
  std::vector<const std::byte*> prepare(Tensor x, const PackedWeight& weight);
  /// Whole blocks of a row, or its end. Overwrites `values`.
  void prepare_values(const PackedWeight& weight, float* values, int count, std::byte* operand) const;
  void run_alike_experts(const ExpertArgs& args);

  Workers& workers_;
  Workspace operands_;
  Workspace activations_;
};

}  // namespace cleave::cpu
