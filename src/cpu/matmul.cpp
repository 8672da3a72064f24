#include "cpu/matmul.hpp"

#include <cmath>
#include <tuple>

#include "base/error.hpp"

namespace cleave::cpu {
namespace {

constexpr int kTaskOutputs = 1024;
// In sizing tasks, fewer rows count as this many: the weights must be read all the same.
constexpr int kMinRowsCharged = 8;

/// A rectangle of the result of one matmul of a job.
struct OutputBlock {
  int matmul;
  int first_row;
  int rows;
  int first_output;
  int outputs;
};

void multiply(const PackedWeight& weight, const OutputBlock& task, std::span<const std::byte* const> rows,
              float* out, std::int64_t stride) {
  weight.kernels->multiply(
      {&rows[task.first_row], task.rows, &weight.panels, task.first_output, task.outputs, out, stride});
}

// Cuts whole matmuls into tasks, at multiples of `granule` outputs. Tasks shrink as the job goes on: long
// ones prefetch well, and short ones let the threads finish together.
std::vector<OutputBlock> plan_tasks(std::span<const OutputBlock> matmuls, int granule, int threads) {
  std::vector<OutputBlock> strips;
  std::int64_t work_left = 0;
  for (const OutputBlock& whole : matmuls) {
    for (int done = 0, left = ceil_div(whole.rows, kMaxMatmulRows); left > 0; --left) {
      const int rows = ceil_div(whole.rows - done, left);
      strips.push_back({whole.matmul, whole.first_row + done, rows, 0, whole.outputs});
      work_left += std::int64_t{std::max(rows, kMinRowsCharged)} * whole.outputs;
      done += rows;
    }
  }

  std::vector<OutputBlock> tasks;
  for (OutputBlock task : strips) {
    const std::int64_t work_per_output = std::max(task.rows, kMinRowsCharged);
    for (const int end = task.outputs; task.first_output < end; task.first_output += task.outputs) {
      const std::int64_t share = work_left / work_per_output / threads / 2;
      const auto wanted = static_cast<int>(std::clamp<std::int64_t>(share, granule, kTaskOutputs));
      task.outputs = std::min(wanted / granule * granule, end - task.first_output);
      work_left -= work_per_output * task.outputs;
      tasks.push_back(task);
    }
  }
  return tasks;
}

}  // namespace

void Matmul::linear(Tensor x, std::span<const PackedWeight* const> weights, Tensor out) {
  const int groups = static_cast<int>(weights.size());
  const int run_outputs = out.cols / groups;
  std::vector<OutputBlock> matmuls;
  for (int group = 0; group < groups; ++group) {
    expect(out.rows == x.rows && weights[group]->outputs <= run_outputs, "room for the result");
    matmuls.push_back({group, group * x.rows, x.rows, 0, weights[group]->outputs});
  }
  const std::vector<const std::byte*> activations = activations_.of_rows(x, weights);
  const std::vector<OutputBlock> tasks =
      plan_tasks(matmuls, workers_.kernels().panel_outputs, workers_.threads());
  workers_.run(std::ssize(tasks), [&](int index, Workspace&) {
    const OutputBlock& task = tasks[index];
    float* row = floats(out.slice_cols(task.matmul * run_outputs, run_outputs), task.first_row % x.rows);
    multiply(*weights[task.matmul], task, activations, row + task.first_output, float_stride(out));
  });
}

void Matmul::experts(std::span<const ExpertGroup> groups) {
  const auto format_of = [](const ExpertGroup& group) {
    const PackedWeight& gate = packed(*group.expert->gate);
    return std::tuple(gate.kernels, gate.hadamard, group.out.dtype);
  };
  while (!groups.empty()) {
    std::size_t alike = 1;
    while (alike < groups.size() && format_of(groups[alike]) == format_of(groups.front())) ++alike;
    run_alike_experts(groups.first(alike));
    groups = groups.subspan(alike);
  }
}

// Two grouped matmuls over all the experts: gate and up, with SwiGLU as their epilogue, and then down.
void Matmul::run_alike_experts(std::span<const ExpertGroup> groups) {
  std::vector<const Expert*> experts;
  std::vector<OutputBlock> ups;
  std::vector<std::byte*> outputs;
  std::int64_t stride = 0;
  for (const ExpertGroup& group : groups) {
    expect(group.out.rows == std::ssize(group.row_of_route), "an output row for each route");
    if (experts.empty() || experts.back() != group.expert) {
      experts.push_back(group.expert);
      ups.push_back(
          {static_cast<int>(ups.size()), static_cast<int>(outputs.size()), 0, 0, group.expert->up->outputs});
      stride = std::max(stride, activation_stride(packed(*group.expert->down)));
    }
    ups.back().rows += group.out.rows;
    for (int row = 0; row < group.out.rows; ++row) outputs.push_back(group.out.row(row));
  }
  std::vector<OutputBlock> downs = ups;
  for (OutputBlock& down : downs) down.outputs = groups.front().out.cols;

  const std::vector<const std::byte*> inputs = activations_.of_routes(groups);
  std::byte* intermediate_memory = intermediates_.reserve(std::ssize(inputs) * stride);
  std::vector<const std::byte*> intermediates(inputs.size());
  for (int route = 0; route < std::ssize(inputs); ++route)
    intermediates[route] = intermediate_memory + route * stride;

  std::vector<OutputBlock> tasks = plan_tasks(ups, kBlockInputs, workers_.threads());
  workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
    const OutputBlock& task = tasks[index];
    const Expert& expert = *experts[task.matmul];
    const std::int64_t values = std::int64_t{task.rows} * task.outputs;
    auto* gate = workspace.reserve<float>(2 * values);
    float* up = gate + values;
    multiply(packed(*expert.gate), task, inputs, gate, task.outputs);
    multiply(packed(*expert.up), task, inputs, up, task.outputs);
    const PackedWeight& down = packed(*expert.down);
    std::byte* intermediate =
        intermediate_memory + task.first_row * stride +
        std::int64_t{task.first_output / kBlockInputs} * down.kernels->activation_block_bytes;
    for (int row = 0; row < task.rows;
         ++row, gate += task.outputs, up += task.outputs, intermediate += stride) {
      workers_.kernels().swiglu(gate, up, task.outputs, expert.limit > 0 ? expert.limit : INFINITY);
      pack_activations(workers_.kernels(), down, gate, task.outputs, intermediate);
    }
  });

  tasks = plan_tasks(downs, workers_.kernels().panel_outputs, workers_.threads());
  workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
    const OutputBlock& task = tasks[index];
    auto* result = workspace.reserve<float>(std::int64_t{task.rows} * task.outputs);
    multiply(packed(*experts[task.matmul]->down), task, intermediates, result, task.outputs);
    const DType dtype = groups.front().out.dtype;
    for (int row = 0; row < task.rows; ++row, result += task.outputs) {
      workers_.conversions(dtype).narrow(result, task.outputs,
                                         outputs[task.first_row + row] + task.first_output * size_of(dtype));
    }
  });
}

}  // namespace cleave::cpu
