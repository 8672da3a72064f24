#include "cpu/matmul.hpp"

#include <cmath>

#include "base/error.hpp"

namespace cleave::cpu {
namespace {

/// A task that was planned for a gate may span two slices of its up projection.
void multiply(const PackedWeight& weight, const OutputBlock& task, std::span<const std::byte* const> rows,
              float* out, std::int64_t stride) {
  for (int first = task.first_output, end = first + task.outputs; first < end;) {
    const PackedWeight::Slice& slice = weight.slice_of(first);
    const int outputs = std::min(end, slice.end_output()) - first;
    weight.kernels->multiply({&rows[task.first_row], task.rows, &slice.panels, first - slice.first_output,
                              outputs, out + (first - task.first_output), stride});
    first += outputs;
  }
}

}  // namespace

void Matmul::dense(std::span<const Dense> matmuls) {
  sources_.clear();
  shapes_.clear();
  for (int first_row = 0; const auto& [x, weight, out] : matmuls) {
    expect(out.rows == x.rows && out.cols == weight->outputs, "room for the result");
    expect(weight->input_parts.empty(), "a weight with all its inputs");
    sources_.push_back({x, weight});
    shapes_.push_back({weight, first_row, x.rows});
    first_row += x.rows;
  }
  const std::span activations = activations_.pack(sources_);
  const MatmulPlan plan = plan_matmuls(workers_, shapes_, workers_.kernels().panel_outputs);
  workers_.run(plan.job("matmul"), [&](int index, Workspace&) {
    const OutputBlock& task = plan.tasks[index];
    const Dense& matmul = matmuls[task.matmul];
    float* row = floats(matmul.out, task.first_row - shapes_[task.matmul].first_row);
    multiply(*matmul.weight, task, activations, row + task.first_output, float_stride(matmul.out));
  });
}

void Matmul::split_k(const Dense& matmul) {
  const auto& [x, weight, out] = matmul;
  const auto parts = static_cast<int>(weight->input_parts.size());
  for (int first_row = 0; first_row < x.rows; first_row += kCpuBlockRows) {
    const int rows = std::min(kCpuBlockRows, x.rows - first_row);
    const Tensor sums =
        Tensor::contiguous(intermediates_.reserve(rows * row_bytes(DType::float32, parts * out.cols)),
                           DType::float32, rows, parts * out.cols);
    std::vector<Dense> matmuls;
    matmuls.reserve(parts);
    for (int input = 0, output = 0; const std::shared_ptr<const Weight>&part : weight->input_parts) {
      matmuls.push_back({x.slice_rows(first_row, rows).slice_cols(input, part->inputs), &packed(*part),
                         sums.slice_cols(output, out.cols)});
      input += part->inputs;
      output += out.cols;
    }
    dense(matmuls);
    const auto add = workers_.conversions(DType::float32).add_scaled;
    workers_.for_each_row("add", rows, sums.cols, [&](int row, Workspace&) {
      float* sum = floats(out, first_row + row);
      std::copy_n(floats(sums, row), out.cols, sum);
      for (const Dense& part : std::span(matmuls).subspan(1)) add(part.out.row(row), out.cols, 1, sum);
    });
  }
}

// Two grouped matmuls over all the experts: gate and up, with SwiGLU as their epilogue, and then down.
void Matmul::experts(std::span<const ExpertGroup> groups) {
  if (groups.empty()) return;
  gather_routes(groups);
  run_gate_and_up();
  run_down();
}

void Matmul::gather_routes(std::span<const ExpertGroup> groups) {
  auto& [first_groups, gates, downs, inputs, intermediates, outputs] = batch_;
  const auto clear = [](auto&... lists) { (lists.clear(), ...); };
  clear(sources_, first_groups, gates, downs, intermediates, outputs);
  std::int64_t intermediate_bytes = 0;
  for (const ExpertGroup& group : groups) {
    expect(group.out.rows == std::ssize(group.row_of_route), "an output row for each route");
    if (gates.empty() || first_groups.back()->expert != group.expert ||
        first_groups.back()->out.dtype != group.out.dtype) {
      first_groups.push_back(&group);
      gates.push_back({&packed(*group.expert->gate), static_cast<int>(outputs.size()), 0});
      downs.push_back({&packed(*group.expert->down), static_cast<int>(outputs.size()), 0});
    }
    sources_.push_back({group.rows, gates.back().weight, group.row_of_route});
    downs.back().rows = gates.back().rows += group.out.rows;
    intermediate_bytes += group.out.rows * activation_stride(*downs.back().weight);
    for (int row = 0; row < group.out.rows; ++row) outputs.push_back(group.out.row(row));
  }
  inputs = activations_.pack(sources_);
  for (std::byte* next = intermediates_.reserve(intermediate_bytes); const MatmulRows& down : downs) {
    const std::int64_t stride = activation_stride(*down.weight);
    for (int row = 0; row < down.rows; ++row, next += stride) intermediates.push_back(next);
  }
}

// SwiGLU's results are packed in whole blocks, each of which needs several panels of both matrices. If the
// blocks are too few for the threads, each panel is a task, and the last to finish runs the epilogue.
void Matmul::run_gate_and_up() {
  constexpr int kBlocksPerThread = 4;
  const KernelTable& kernels = workers_.kernels();
  MatmulPlan plan = plan_matmuls(workers_, batch_.gates, kBlockInputs);
  const bool has_few = std::ssize(plan.tasks) < std::int64_t{kBlocksPerThread} * workers_.threads();
  const int col_parts = has_few ? kBlockInputs / kernels.panel_outputs : 1;
  const int pieces = has_few ? 2 * col_parts : 1;
  std::int64_t shared_values = 0;
  for (const OutputBlock& block : std::span(plan.tasks).first(has_few ? plan.tasks.size() : 0))
    shared_values = std::max(shared_values, 2L * block.rows * block.outputs);
  auto* const shared = workers_.shared_workspace().reserve<float>(shared_values * std::ssize(plan.tasks));
  std::vector<std::atomic<int>> finished(has_few ? plan.tasks.size() : 0);
  for (int& tasks : plan.tasks_by_node) tasks *= pieces;

  const Job job{"experts' gate and up", std::ssize(plan.tasks) * pieces, plan.largest_share / pieces,
                plan.tasks_by_node};
  workers_.run(job, [&](int index, Workspace& workspace) {
    const OutputBlock& block = plan.tasks[index / pieces];
    const Expert& expert = *batch_.first_groups[block.matmul]->expert;
    const std::int64_t values = std::int64_t{block.rows} * block.outputs;
    float* gate = has_few ? shared + index / pieces * shared_values : workspace.reserve<float>(2 * values);
    float* up = gate + values;
    const int width = round_up(ceil_div(block.outputs, col_parts), kernels.panel_outputs);
    for (int part = index % pieces; part < 2 * col_parts; part += pieces) {
      const int first = part / 2 * width;
      const OutputBlock task{block.matmul, block.first_row, block.rows, block.first_output + first,
                             std::min(width, block.outputs - first)};
      multiply(packed(part % 2 == 0 ? *expert.gate : *expert.up), task, batch_.inputs,
               (part % 2 == 0 ? gate : up) + first, block.outputs);
    }
    if (has_few && ++finished[index / pieces] < pieces) return;

    const PackedWeight& down = packed(*expert.down);
    const int offset = block.first_output / kBlockInputs * down.kernels->activation_block_bytes;
    for (int row = 0; row < block.rows; ++row, gate += block.outputs, up += block.outputs) {
      kernels.swiglu(gate, up, block.outputs, expert.limit > 0 ? expert.limit : INFINITY);
      pack_activations(kernels, down, gate, block.outputs,
                       batch_.intermediates[block.first_row + row] + offset);
    }
  });
}

void Matmul::run_down() {
  const MatmulPlan plan = plan_matmuls(workers_, batch_.downs, workers_.kernels().panel_outputs);
  workers_.run(plan.job("experts' down"), [&](int index, Workspace& workspace) {
    const OutputBlock& task = plan.tasks[index];
    auto* result = workspace.reserve<float>(std::int64_t{task.rows} * task.outputs);
    multiply(*batch_.downs[task.matmul].weight, task, batch_.intermediates, result, task.outputs);
    const DType dtype = batch_.first_groups[task.matmul]->out.dtype;
    for (int row = 0; row < task.rows; ++row, result += task.outputs) {
      workers_.conversions(dtype).narrow(
          result, task.outputs, batch_.outputs[task.first_row + row] + task.first_output * size_of(dtype));
    }
  });
}

}  // namespace cleave::cpu
