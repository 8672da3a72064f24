#include "cpu/matmul.hpp"

#include <cmath>
#include <tuple>

#include "base/error.hpp"

namespace cleave::cpu {
namespace {

constexpr int kTaskOutputs = 1024;
// In sizing tasks, fewer rows count as this many: the weights must be read all the same.
constexpr int kLeastRowsCharged = 8;

}  // namespace

// Tasks shrink as the job goes on: long ones stream well, and short ones let the threads finish together.
std::vector<Matmul::Task> Matmul::plan(std::span<const Shape> products, int granule) const {
  std::vector<Task> strips;
  std::int64_t work_left = 0;
  for (int product = 0; product < std::ssize(products); ++product) {
    const Shape& shape = products[product];
    for (int done = 0, left = ceil_div(shape.rows, kMaxMatmulRows); left > 0; --left) {
      const int rows = ceil_div(shape.rows - done, left);
      strips.push_back({product, shape.first_row + done, rows, 0, shape.outputs});
      work_left += std::int64_t{std::max(rows, kLeastRowsCharged)} * shape.outputs;
      done += rows;
    }
  }

  std::vector<Task> tasks;
  for (Task task : strips) {
    const std::int64_t work_per_output = std::max(task.rows, kLeastRowsCharged);
    for (const int end = task.outputs; task.first_output < end; task.first_output += task.outputs) {
      const std::int64_t share = work_left / work_per_output / workers_.threads() / 2;
      const auto wanted = static_cast<int>(std::clamp<std::int64_t>(share, granule, kTaskOutputs));
      task.outputs = std::min(wanted / granule * granule, end - task.first_output);
      work_left -= work_per_output * task.outputs;
      tasks.push_back(task);
    }
  }
  return tasks;
}

void Matmul::linear(Tensor x, std::span<const PackedWeight* const> weights, Tensor out) {
  const int groups = static_cast<int>(weights.size());
  const int run_outputs = out.cols / groups;
  std::vector<Shape> shapes;
  for (const PackedWeight* weight : weights) {
    expect(out.rows == x.rows && weight->outputs <= run_outputs, "room for the product");
    shapes.push_back({static_cast<int>(shapes.size()) * x.rows, x.rows, weight->outputs});
  }
  const std::vector<const std::byte*> operands = operands_.of_rows(x, weights);
  const std::vector<Task> tasks = plan(shapes, workers_.kernels().panel_outputs);
  workers_.run(std::ssize(tasks), [&](int index, Workspace&) {
    const Task& task = tasks[index];
    const PackedWeight& weight = *weights[task.product];
    const Tensor run = out.slice_cols(task.product * run_outputs, run_outputs);
    weight.kernels->multiply({&operands[task.first_row], task.rows, &weight.panels, task.first_output,
                              task.outputs, floats(run, task.first_row % x.rows) + task.first_output,
                              float_stride(out)});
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

// Two jobs over all the experts: gate, up and activation, and then down.
void Matmul::run_alike_experts(std::span<const ExpertGroup> groups) {
  std::vector<const Expert*> experts;
  std::vector<Shape> ups;
  std::vector<std::byte*> outputs;
  std::int64_t stride = 0;
  for (const ExpertGroup& group : groups) {
    expect(group.out.rows == std::ssize(group.row_of_route), "an output row for each route");
    if (experts.empty() || experts.back() != group.expert) {
      experts.push_back(group.expert);
      ups.push_back({static_cast<int>(outputs.size()), 0, group.expert->up->outputs});
      stride = std::max(stride, operand_stride(packed(*group.expert->down)));
    }
    ups.back().rows += group.out.rows;
    for (int row = 0; row < group.out.rows; ++row) outputs.push_back(group.out.row(row));
  }
  std::vector<Shape> downs = ups;
  for (Shape& down : downs) down.outputs = groups.front().out.cols;

  const std::vector<const std::byte*> inputs = operands_.of_routes(groups);
  std::byte* activation_memory = activations_.reserve(std::ssize(inputs) * stride);
  std::vector<const std::byte*> activations(inputs.size());
  for (int route = 0; route < std::ssize(inputs); ++route)
    activations[route] = activation_memory + route * stride;

  const auto multiply = [](const Weight& weight, const Task& task, const auto& operands, float* out) {
    packed(weight).kernels->multiply({&operands[task.first_row], task.rows, &packed(weight).panels,
                                      task.first_output, task.outputs, out, task.outputs});
  };

  std::vector<Task> tasks = plan(ups, kBlockInputs);
  workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
    const Task& task = tasks[index];
    const Expert& expert = *experts[task.product];
    const std::int64_t values = std::int64_t{task.rows} * task.outputs;
    auto* gate = workspace.reserve<float>(2 * values);
    float* up = gate + values;
    multiply(*expert.gate, task, inputs, gate);
    multiply(*expert.up, task, inputs, up);
    const PackedWeight& down = packed(*expert.down);
    std::byte* activation =
        activation_memory + task.first_row * stride +
        std::int64_t{task.first_output / kBlockInputs} * down.kernels->operand_block_bytes;
    for (int row = 0; row < task.rows;
         ++row, gate += task.outputs, up += task.outputs, activation += stride) {
      workers_.kernels().swiglu(gate, up, task.outputs, expert.limit > 0 ? expert.limit : INFINITY);
      prepare_values(workers_.kernels(), down, gate, task.outputs, activation);
    }
  });

  tasks = plan(downs, workers_.kernels().panel_outputs);
  workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
    const Task& task = tasks[index];
    auto* result = workspace.reserve<float>(std::int64_t{task.rows} * task.outputs);
    multiply(*experts[task.product]->down, task, activations, result);
    const DType dtype = groups.front().out.dtype;
    for (int row = 0; row < task.rows; ++row, result += task.outputs) {
      workers_.conversions(dtype).narrow(result, task.outputs,
                                         outputs[task.first_row + row] + task.first_output * size_of(dtype));
    }
  });
}

}  // namespace cleave::cpu
