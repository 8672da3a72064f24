#include "cuda/linear.hpp"

#include <algorithm>
#include <bit>
#include <map>

namespace cleave::cuda {
namespace {

MatmulKind dense_kind(const ActivationForm& form, int rows) {
  if (form.is_exact()) return MatmulKind::exact;
  // A Hadamard weight was rounded at load, and for few rows it costs little to leave activations unrounded.
  if (rows <= rows_at_once(MatmulKind::few_rows))
    return form.is_hadamard ? MatmulKind::exact : MatmulKind::few_rows;
  return rows <= 2 * rows_at_once(MatmulKind::many_rows) ? MatmulKind::some_rows : MatmulKind::many_rows;
}

/// Float32 gains nothing from our tensor-core kernel. A weight that must be widened first needs more rows.
bool suits_blas(const GpuWeight& weight, int rows) {
  constexpr int kMany = rows_at_once(MatmulKind::many_rows);
  if (weight.rows.encoding == WeightEncoding::float32) return rows > rows_at_once(MatmulKind::exact);
  if (weight.rows.encoding == encoding_of(weight.form.dtype) || weight.form.is_exact()) return rows > kMany;
  return weight.can_widen && rows > 2 * kMany;
}

}  // namespace

int choose_splits(MatmulKind kind, int rows, std::int64_t weight_rows, int inputs) {
  // Every block reads all its activations, so with more rows fewer blocks are better.
  const int wanted_blocks = rows <= 4 ? 256 : 128;
  const MatmulShape shape = MatmulShape::of(kind);
  const int warp_cols = kind == MatmulKind::exact ? 2 * kInputUnit : kInputUnit;
  int splits = 1;
  while (splits < shape.max_splits && 2 * splits * warp_cols <= inputs &&
         weight_rows * splits < std::int64_t{wanted_blocks} * shape.warps * shape.warp_weight_rows)
    splits *= 2;
  return splits;
}

bool can_skip_packing(Tensor rows, int task_rows, const ActivationForm& form, MatmulKind kind) {
  constexpr int kLoadBytes = 16;
  if (form.is_hadamard) return false;
  if (kind == MatmulKind::few_rows && rows.dtype == DType::float32) {
    const std::int64_t values = std::int64_t{std::bit_ceil<unsigned>(task_rows)} * form.padded_inputs();
    return values <= std::int64_t{2} * MatmulShape::of(kind).activation_values;
  }
  return rows.dtype == form.type_for(kind) && rows.cols == form.padded_inputs() &&
         (reinterpret_cast<std::uintptr_t>(rows.data) | rows.stride_bytes) % kLoadBytes == 0;
}

Tensor DenseMatmul::pack_activations(Tensor x, int rows, const ActivationForm& form) {
  const MatmulKind kind = dense_kind(form, rows);
  if (can_skip_packing(x, rows, form, kind)) return x;
  queue_.move_rows(x, activations_.reshape(memory_, x.rows, form.padded_inputs(), form.type_for(kind)),
                   form.is_hadamard);
  return activations_;
}

void DenseMatmul::linears(Tensor x, std::span<const Projection> projections) {
  std::map<ActivationForm, std::vector<Matmul>> by_form;
  for (const auto& [weight, out] : projections) {
    expect(x.cols == weight->inputs && out.cols == weight->outputs && out.rows == x.rows,
           "rows that fit the weight");
    by_form[on_gpu(*weight).form].push_back({&on_gpu(*weight), {}, out});
  }
  for (auto& [form, matmuls] : by_form) {
    const Tensor activations = pack_activations(x, x.rows, form);
    for (Matmul& matmul : matmuls) matmul.activations = activations;
    multiply(matmuls);
  }
}

void DenseMatmul::linear_by_group(Tensor x, std::span<const std::unique_ptr<const Weight>> weights,
                                  Tensor out) {
  const auto groups = static_cast<int>(weights.size());
  const auto run_of = [&](Tensor all, int group, int cols) {
    return all.slice_cols(group * (all.cols / groups), cols);
  };
  const int inputs = weights.front()->inputs;
  const int outputs = weights.front()->outputs;
  if (x.stride_bytes != row_bytes(x.dtype, x.cols)) {
    for (int group = 0; group < groups; ++group)
      linears(run_of(x, group, inputs),
              std::array{Projection{weights[group].get(), run_of(out, group, outputs)}});
    return;
  }

  // MLA's heads differ in form where only some begin on a block of FP8 scales.
  std::map<ActivationForm, std::vector<int>> by_form;
  for (int group = 0; group < groups; ++group) by_form[on_gpu(*weights[group]).form].push_back(group);
  for (const auto& [form, members] : by_form) {
    const Tensor runs = pack_activations(x.split_rows(groups).slice_cols(0, inputs), x.rows, form);
    std::vector<Matmul> matmuls(members.size());
    std::ranges::transform(members, matmuls.begin(), [&](int group) {
      return Matmul{&on_gpu(*weights[group]),
                    {runs.row(group), runs.dtype, x.rows, runs.cols, runs.stride_bytes * groups},
                    run_of(out, group, outputs)};
    });
    multiply(matmuls);
  }
}

void DenseMatmul::gate_and_up(Tensor rows, const Expert& expert, Tensor out) {
  const ActivationForm& form = on_gpu(*expert.up).form;
  GroupedMatmul launch{.kind = dense_kind(form, rows.rows),
                       .max_weight_rows = 2 * out.cols,
                       .max_rows = rows.rows,
                       .limit = expert.limit,
                       .task_count = 1};
  const std::int64_t row_blocks = ceil_div(rows.rows, rows_at_once(launch.kind));
  launch.splits = choose_splits(launch.kind, rows.rows, launch.max_weight_rows * row_blocks, form.inputs);
  launch.own_tasks[0] = {on_gpu(*expert.gate).rows, on_gpu(*expert.up).rows,
                         pack_activations(rows, rows.rows, form), nullptr, out};
  queue_.run(launch);
}

void DenseMatmul::multiply(std::span<const Matmul> matmuls) {
  const ActivationForm& form = matmuls.front().weight->form;
  const int rows = matmuls.front().out.rows;
  GroupedMatmul launch{.kind = dense_kind(form, rows), .max_rows = rows};
  std::vector<MatmulTask> tasks;
  std::int64_t weight_rows = 0;
  for (const Matmul& matmul : matmuls) {
    // A call for each of many small weights would cost more than it gains.
    if (suits_blas(*matmul.weight, rows) && matmuls.size() <= GroupedMatmul::kOwnTasks) {
      multiply_by_blas(matmul);
      continue;
    }
    tasks.push_back({matmul.weight->rows, {}, matmul.activations, nullptr, matmul.out});
    launch.max_weight_rows = std::max(launch.max_weight_rows, matmul.weight->outputs);
    weight_rows += matmul.weight->outputs;
  }
  if (tasks.empty() || rows == 0) return;
  launch.splits =
      choose_splits(launch.kind, rows, weight_rows * ceil_div(rows, rows_at_once(launch.kind)), form.inputs);
  launch.task_count = static_cast<int>(tasks.size());
  if (launch.task_count <= GroupedMatmul::kOwnTasks) {
    std::ranges::copy(tasks, launch.own_tasks.begin());
  } else {
    launch.tasks = queue_.send(tasks);
  }
  queue_.run(launch);
}

void DenseMatmul::multiply_by_blas(const Matmul& matmul) {
  constexpr std::int64_t kMaxDequantizedBytes = 64 * kMiB;
  const auto& [weight, activations, out] = matmul;
  const WeightRows& rows = weight->rows;
  if (rows.encoding == encoding_of(activations.dtype)) {
    blas_.multiply(activations,
                   {rows.data, activations.dtype, rows.outputs, rows.padded_inputs, rows.stride_bytes}, out);
  } else {
    const auto step =
        static_cast<int>(ceil_div(kMaxDequantizedBytes, row_bytes(activations.dtype, activations.cols)));
    for (int first = 0; first < rows.outputs; first += step) {
      const WeightRows part = slice_outputs(rows, first, std::min(step, rows.outputs - first));
      queue_.run(
          Dequantize{part, dequantized_.reshape(memory_, part.outputs, activations.cols, activations.dtype)});
      blas_.multiply(activations, dequantized_, out.slice_cols(first, part.outputs));
    }
  }
  if (rows.bias == nullptr) return;
  const Tensor bias_for_each_row{reinterpret_cast<std::byte*>(rows.bias), DType::float32, out.rows, out.cols,
                                 0};
  queue_.run(AddScaled{bias_for_each_row, out});
}

}  // namespace cleave::cuda
