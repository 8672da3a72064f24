#pragma once

#include <span>
#include <vector>

#include "cpu/packed_weight.hpp"
#include "cpu/workers.hpp"

namespace cleave::cpu {

/// One of the matmuls of a job, whose rows are numbered through.
struct MatmulRows {
  const PackedWeight* weight;
  int first_row;
  int rows;
};

/// A task: a rectangle of the result of one matmul.
struct OutputBlock {
  int matmul;
  int first_row;
  int rows;
  int first_output;
  int outputs;
};

/// Node after node, each with the tasks whose weights it holds.
struct MatmulPlan {
  std::vector<OutputBlock> tasks;
  std::vector<int> tasks_by_node;
  double largest_share = 0;

  Job job(const char* name) const { return {name, std::ssize(tasks), largest_share, tasks_by_node}; }
};

/// Cuts at multiples of `granule` outputs, which divides kBlockInputs.
MatmulPlan plan_matmuls(const Workers& workers, std::span<const MatmulRows> matmuls, int granule);

}  // namespace cleave::cpu
