#include "cpu/products.hpp"

#include "base/error.hpp"

namespace cleave::cpu {
namespace {

// A task's operands and two panels should fit in a core's own cache.
constexpr int kTaskRows = 96;
constexpr int kTaskOutputs = 1024;
// Below this many rows, a product costs what it costs to read the weights.
constexpr int kMemoryBoundRows = 8;

/// An odd number of cache lines, so that the rows of a tile do not compete for one cache set.
std::int64_t operand_stride(const PackedWeight& weight) {
  const std::int64_t bytes =
      std::int64_t{ceil_div(weight.inputs, kBlockInputs)} * weight.kernels->operand_block_bytes;
  return (ceil_div(bytes, kCacheLineBytes) | 1) * kCacheLineBytes;
}

}  // namespace

// Tasks shrink as the job goes on: long ones stream well, and short ones let the threads finish together.
std::vector<Products::Task> Products::plan(std::span<const Shape> products, int granule) const {
  std::vector<Task> strips;
  std::int64_t work_left = 0;
  for (int product = 0; product < std::ssize(products); ++product) {
    const Shape& shape = products[product];
    for (int done = 0, left = ceil_div(shape.rows, kTaskRows); left > 0; --left) {
      const int rows = ceil_div(shape.rows - done, left);
      strips.push_back({product, shape.first_row + done, rows, 0, shape.outputs});
      work_left += std::int64_t{std::max(rows, kMemoryBoundRows)} * shape.outputs;
      done += rows;
    }
  }

  std::vector<Task> tasks;
  for (Task task : strips) {
    const std::int64_t work_per_output = std::max(task.rows, kMemoryBoundRows);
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

void Products::prepare_values(const PackedWeight& weight, float* values, int count,
                              std::byte* operand) const {
  if (weight.mixed) workers_.kernels().mix(values, count, values);
  weight.kernels->prepare(values, count, operand);
}

std::vector<const std::byte*> Products::prepare(Tensor x, const PackedWeight& weight) {
  expect(x.cols == weight.inputs, "rows as wide as the weight");
  const std::int64_t stride = operand_stride(weight);
  std::byte* memory = operands_.reserve(x.rows * stride);
  std::vector<const std::byte*> operands(x.rows);
  workers_.for_each_row(x.rows, x.cols, [&](int row, Workspace& workspace) {
    auto* values = workspace.reserve<float>(x.cols);
    workers_.conversions(x.dtype).widen(x.row(row), x.cols, values);
    prepare_values(weight, values, x.cols, memory + row * stride);
    operands[row] = memory + row * stride;
  });
  return operands;
}

void Products::linear(Tensor x, const Weight& weight, Tensor out) {
  expect(out.rows == x.rows && out.cols == weight.outputs, "room for the product");
  const PackedWeight& matrix = packed(weight);
  const std::vector<const std::byte*> operands = prepare(x, matrix);
  const Shape shape{0, x.rows, weight.outputs};
  const std::vector<Task> tasks = plan({&shape, 1}, workers_.kernels().panel_outputs);
  workers_.run(std::ssize(tasks), [&](int index, Workspace&) {
    const Task& task = tasks[index];
    matrix.kernels->multiply({&operands[task.first_row], task.rows, &matrix.panels, task.first_output,
                              task.outputs, floats(out, task.first_row) + task.first_output,
                              float_stride(out)});
  });
}

void Products::experts(const ExpertArgs& args) {
  expect(args.out.rows == std::ssize(args.row_of_route), "an output row for each route");
  const auto format_of = [](const ExpertGroup& group) {
    const PackedWeight& gate = packed(*group.expert->gate);
    return std::pair(gate.kernels, gate.mixed);
  };
  for (int first = 0, first_route = 0; first < std::ssize(args.groups);) {
    int end = first;
    int routes = 0;
    for (; end < std::ssize(args.groups) && format_of(args.groups[end]) == format_of(args.groups[first]);
         ++end) {
      routes += args.groups[end].routes;
    }
    run_alike_experts({args.rows, args.groups.subspan(first, end - first),
                       args.row_of_route.subspan(first_route, routes),
                       args.out.slice_rows(first_route, routes)});
    first = end;
    first_route += routes;
  }
}

// Experts of one format share their prepared rows: a token is quantised once, however many it goes to.
void Products::run_alike_experts(const ExpertArgs& args) {
  const std::vector<const std::byte*> rows = prepare(args.rows, packed(*args.groups.front().expert->gate));
  std::vector<Shape> ups;
  std::vector<Shape> downs;
  std::int64_t stride = 0;
  int routes = 0;
  for (const auto& [expert, count] : args.groups) {
    ups.push_back({routes, count, expert->up->outputs});
    downs.push_back({routes, count, expert->down->outputs});
    stride = std::max(stride, operand_stride(packed(*expert->down)));
    routes += count;
  }
  std::byte* activation_memory = activations_.reserve(routes * stride);
  std::vector<const std::byte*> inputs(routes);
  std::vector<const std::byte*> activations(routes);
  for (int route = 0; route < routes; ++route) {
    inputs[route] = rows[args.row_of_route[route]];
    activations[route] = activation_memory + route * stride;
  }

  const auto multiply = [](const Weight& weight, const Task& task, const auto& operands, float* out) {
    packed(weight).kernels->multiply({&operands[task.first_row], task.rows, &packed(weight).panels,
                                      task.first_output, task.outputs, out, task.outputs});
  };

  std::vector<Task> tasks = plan(ups, kBlockInputs);
  workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
    const Task& task = tasks[index];
    const Expert& expert = *args.groups[task.product].expert;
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
      workers_.kernels().swiglu(gate, up, task.outputs);
      prepare_values(down, gate, task.outputs, activation);
    }
  });

  tasks = plan(downs, workers_.kernels().panel_outputs);
  workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
    const Task& task = tasks[index];
    auto* result = workspace.reserve<float>(std::int64_t{task.rows} * task.outputs);
    multiply(*args.groups[task.product].expert->down, task, activations, result);
    const Tensor out = args.out.slice_cols(task.first_output, task.outputs);
    for (int row = 0; row < task.rows; ++row, result += task.outputs) {
      workers_.conversions(out.dtype).narrow(result, task.outputs, out.row(task.first_row + row));
    }
  });
}

}  // namespace cleave::cpu
