#pragma once

#include "cuda/kernels/weight_formats.cuh"

namespace cleave::cuda {

/// A block's share of one task: some rows, and some rows of weights. Consecutive blocks read the same
/// weights. In a gated task, weight rows alternate between gate and up, so that one thread has both.
template <MatmulKind kind>
struct MatmulBlock {
  static constexpr MatmulShape kShape = MatmulShape::of(kind);
  static constexpr int kRows = rows_at_once(kind);

  static constexpr int weight_rows(const GroupedMatmul& args) {
    return kShape.warps / args.splits * kShape.warp_weight_rows;
  }
  static constexpr int row_blocks(const GroupedMatmul& args) { return ceil_div(args.max_rows, kRows); }
  static constexpr int weight_blocks(const GroupedMatmul& args) {
    return ceil_div(args.max_weight_rows, weight_rows(args));
  }
  static int count(const GroupedMatmul& args) {
    return args.task_count * weight_blocks(args) * row_blocks(args);
  }

  CLEAVE_DEVICE explicit MatmulBlock(const GroupedMatmul& args) {
    const int index = block_index() / row_blocks(args) / weight_blocks(args);
    if (args.tasks != nullptr) await_earlier_kernels();
    task = args.tasks != nullptr ? load(args.tasks + index) : args.own_tasks[index];
    const int first = block_index() / row_blocks(args) % weight_blocks(args) * weight_rows(args);
    first_row = block_index() % row_blocks(args) * kRows;
    rows = first < task.out.cols * rows_of_output() ? lesser(task.out.rows - first_row, int{kRows}) : 0;
    split = warp_index() % args.splits;
    first_weight_row = first + warp_index() / args.splits * kShape.warp_weight_rows;
  }

  CLEAVE_DEVICE int rows_of_output() const { return task.up.data != nullptr ? 2 : 1; }
  /// None for a warp that has only padding to write.
  CLEAVE_DEVICE int inputs() const {
    return first_weight_row < task.weight.outputs * rows_of_output() ? task.weight.padded_inputs : 0;
  }

  /// `first` is even.
  template <WeightEncoding encoding>
  CLEAVE_DEVICE WeightRow<encoding> weight_row(int first, int offset) const {
    WeightRows weight = task.weight;
    if (task.up.data == nullptr) return {weight, first + offset};
    if (offset % 2 == 1) weight.data = task.up.data;
    return {weight, (first + offset) / 2};
  }

  /// Rows past the last one repeat it.
  CLEAVE_DEVICE std::byte* activation(int row) const {
    const int index = first_row + lesser(row, rows - 1);
    return row_at(task.activations, task.rows != nullptr ? load(task.rows + index) : index).data;
  }

  /// Adds the bias, applies any SwiGLU, and writes a row's results for the weight rows from `first` on.
  template <int count>
  CLEAVE_DEVICE void epilogue(int row, int first, Vector<float, count> sums, float limit) const {
    const auto biased = [&](float sum, const float* bias, int output) {
      return bias != nullptr && output < task.weight.outputs ? sum + load(bias + output) : sum;
    };
    const Row out = row_at(task.out, first_row + row);
    if (task.up.data == nullptr) {
      CLEAVE_UNROLL for (int i = 0; i < count; ++i) sums.at[i] =
          biased(sums.at[i], task.weight.bias, first + i);
      return store_floats(out, first, task.out.cols, sums);
    }
    const float bound = limit > 0 ? limit : INFINITY;
    Vector<float, count / 2> intermediates;
    CLEAVE_UNROLL for (int i = 0; i < count / 2; ++i) {
      const int output = first / 2 + i;
      float gate = biased(sums.at[2 * i], task.weight.bias, output);
      float up = biased(sums.at[2 * i + 1], task.up.bias, output);
      gate = keep_overflow(gate, lesser(gate, bound));
      up = keep_overflow(up, greater(lesser(up, bound), -bound));
      intermediates.at[i] = output < task.weight.outputs ? gate * fast_reciprocal(expf(-gate) + 1) * up : 0;
    }
    store_floats(out, first / 2, task.out.cols, intermediates);
  }

  MatmulTask task;
  int first_row, rows;
  // The warp's own.
  int split, first_weight_row;
};

}  // namespace cleave::cuda
