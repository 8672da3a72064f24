#include "cpu/matmul.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.hpp"

namespace cleave::cpu {
namespace {

/// Multiplies all the inputs, or those of one `part`. A block that was planned for a gate may span two slices
/// of its up projection.
void multiply(const PackedWeight& weight, const OutputBlock& block, std::span<const std::byte* const> rows,
              float* out, std::int64_t stride, std::optional<int> part = {}) {
  const int first_input = part.value_or(0) * weight.part_inputs;
  const int end_input = part ? std::min(first_input + weight.part_inputs, weight.inputs) : weight.inputs;
  for (int first = block.first_output, end = first + block.outputs; first < end;) {
    const PackedWeight::Slice& slice = weight.slice_of(first);
    const int outputs = std::min(end, slice.end_output()) - first;
    weight.kernels->multiply({&rows[block.first_row], block.rows, &slice.panels, first - slice.first_output,
                              outputs, out + (first - block.first_output), stride, first_input, end_input});
    first += outputs;
  }
}

int parts_of(const PackedWeight& weight) { return ceil_div(weight.inputs, weight.part_inputs); }
std::int64_t values_in(const OutputBlock& block) { return std::int64_t{block.rows} * block.outputs; }

bool has_few_blocks(const MatmulPlan& plan, const Workers& workers) {
  constexpr std::int64_t kBlocksPerThread = 4;  // so that the threads finish together
  return std::ssize(plan.tasks) < kBlocksPerThread * workers.threads();
}

/// For few blocks: each is so many tasks, which call `compute(block, piece, results)`. They share room for
/// `copies` of the block's values, and the last to finish calls `finish(block, results)`.
template <typename Compute, typename Finish>
void run_in_pieces(Workers& workers, const char* name, MatmulPlan plan, int pieces, int copies,
                   const Compute& compute, const Finish& finish) {
  std::int64_t stride = 0;
  for (const OutputBlock& block : plan.tasks) stride = std::max(stride, copies * values_in(block));
  auto* const shared = workers.shared_workspace().reserve<float>(stride * std::ssize(plan.tasks));
  std::vector<std::atomic<int>> finished(plan.tasks.size());
  for (int& tasks : plan.tasks_by_node) tasks *= pieces;
  const Job job{name, std::ssize(plan.tasks) * pieces, plan.largest_share / pieces, plan.tasks_by_node};
  workers.run(job, [&](int task, Workspace&) {
    const int index = task / pieces;
    compute(plan.tasks[index], task % pieces, shared + index * stride);
    if (++finished[index] == pieces) finish(plan.tasks[index], shared + index * stride);
  });
}

}  // namespace

void Matmul::dense(std::span<const Dense> matmuls) {
  sources_.clear();
  shapes_.clear();
  int parts = 1;
  for (int first_row = 0; const auto& [x, weight, out] : matmuls) {
    expect(out.rows == x.rows && out.cols == weight->outputs, "room for the result");
    sources_.push_back({x, weight});
    shapes_.push_back({weight, first_row, x.rows});
    parts = std::max(parts, parts_of(*weight));
    first_row += x.rows;
  }
  const std::span activations = activations_.pack(sources_);
  MatmulPlan plan = plan_matmuls(workers_, shapes_, workers_.kernels().panel_outputs);
  const auto place_of = [&](const OutputBlock& block, int row) {
    return floats(matmuls[block.matmul].out, block.first_row - shapes_[block.matmul].first_row + row) +
           block.first_output;
  };
  if (parts == 1 || !has_few_blocks(plan, workers_)) {
    return workers_.run(plan.job("matmul"), [&](int index, Workspace&) {
      const OutputBlock& block = plan.tasks[index];
      const Dense& matmul = matmuls[block.matmul];
      multiply(*matmul.weight, block, activations, place_of(block, 0), float_stride(matmul.out));
    });
  }

  const auto multiply_part = [&](const OutputBlock& block, int part, float* sums) {
    const PackedWeight& weight = *matmuls[block.matmul].weight;
    if (part < parts_of(weight))
      multiply(weight, block, activations, sums + part * values_in(block), block.outputs, part);
  };
  const auto add_parts = [&](const OutputBlock& block, float* sums) {
    for (int part = 1; part < parts_of(*matmuls[block.matmul].weight); ++part) {
      workers_.conversions(DType::float32)
          .add_scaled(reinterpret_cast<std::byte*>(sums + part * values_in(block)),
                      block.rows * block.outputs, 1, sums);
    }
    for (int row = 0; row < block.rows; ++row, sums += block.outputs)
      std::copy_n(sums, block.outputs, place_of(block, row));
  };
  run_in_pieces(workers_, "matmul", std::move(plan), parts, parts, multiply_part, add_parts);
}

// Two grouped matmuls over all the experts: gate and up, with SwiGLU as their epilogue, and then down.
void Matmul::experts(std::span<const ExpertGroup> groups) {
  if (groups.empty()) return;
  gather_routes(groups);
  run_gate_and_up();
  run_down();
}

void Matmul::gate_and_up(Tensor rows, const Expert& expert, Tensor out) {
  const Tensor up = Tensor::contiguous(intermediates_.reserve(out.rows * row_bytes(out.dtype, out.cols)),
                                       out.dtype, out.rows, out.cols);
  dense(std::array{Dense{rows, &packed(*expert.gate), out}, Dense{rows, &packed(*expert.up), up}});
  workers_.for_each_row("SwiGLU", out.rows, out.cols, [&](int row, Workspace&) {
    workers_.kernels().swiglu(floats(out, row), floats(up, row), out.cols,
                              expert.limit > 0 ? expert.limit : INFINITY);
  });
}

void Matmul::gather_routes(std::span<const ExpertGroup> groups) {
  auto& [first_groups, gates, downs, gate_inputs, up_inputs, intermediates, outputs] = batch_;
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
  const auto packs_alike = [](const ExpertGroup* group) {
    return packed(*group->expert->up).kernels == packed(*group->expert->gate).kernels;
  };
  if (!std::ranges::all_of(first_groups, packs_alike)) {
    for (const ExpertGroup& group : groups)
      sources_.push_back({group.rows, &packed(*group.expert->up), group.row_of_route});
  }
  const std::span inputs = activations_.pack(sources_);
  gate_inputs = inputs.first(outputs.size());
  up_inputs = inputs.last(outputs.size());
  for (std::byte* next = intermediates_.reserve(intermediate_bytes); const MatmulRows& down : downs) {
    const std::int64_t stride = activation_stride(*down.weight);
    for (int row = 0; row < down.rows; ++row, next += stride) intermediates.push_back(next);
  }
}

// SwiGLU's results are packed in whole blocks, each of which needs several panels of both matrices.
void Matmul::run_gate_and_up() {
  constexpr const char* kJob = "experts' gate and up";
  const KernelTable& kernels = workers_.kernels();
  // `results` is the gate's values, and then the up projection's.
  const auto multiply_columns = [&](const OutputBlock& block, bool is_up, int first, int count,
                                    float* results) {
    const Expert& expert = *batch_.first_groups[block.matmul]->expert;
    const OutputBlock columns{block.matmul, block.first_row, block.rows, block.first_output + first,
                              std::min(count, block.outputs - first)};
    multiply(packed(is_up ? *expert.up : *expert.gate), columns,
             is_up ? batch_.up_inputs : batch_.gate_inputs, results + (is_up ? values_in(block) : 0) + first,
             block.outputs);
  };
  const auto activate = [&](const OutputBlock& block, float* gate) {
    const Expert& expert = *batch_.first_groups[block.matmul]->expert;
    const PackedWeight& down = packed(*expert.down);
    const int offset = block.first_output / kBlockInputs * down.kernels->activation_block_bytes;
    for (int row = 0; row < block.rows; ++row, gate += block.outputs) {
      kernels.swiglu(gate, gate + values_in(block), block.outputs,
                     expert.limit > 0 ? expert.limit : INFINITY);
      pack_activations(kernels, down, gate, block.outputs,
                       batch_.intermediates[block.first_row + row] + offset);
    }
  };

  MatmulPlan plan = plan_matmuls(workers_, batch_.gates, kBlockInputs);
  if (!has_few_blocks(plan, workers_)) {
    return workers_.run(plan.job(kJob), [&](int index, Workspace& workspace) {
      const OutputBlock& block = plan.tasks[index];
      auto* results = workspace.reserve<float>(2 * values_in(block));
      for (const bool is_up : {false, true}) multiply_columns(block, is_up, 0, block.outputs, results);
      activate(block, results);
    });
  }
  const auto multiply_piece = [&](const OutputBlock& block, int piece, float* results) {
    const int width = ceil_div(block.outputs, kBlockInputs) * kernels.panel_outputs;
    multiply_columns(block, piece % 2 == 1, piece / 2 * width, width, results);
  };
  run_in_pieces(workers_, kJob, std::move(plan), 2 * kBlockInputs / kernels.panel_outputs, 2, multiply_piece,
                activate);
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
