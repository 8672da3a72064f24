#pragma once

#include <cfloat>

#include "cuda/kernels/values.cuh"

namespace cleave::cuda {

/// A thread for four channels of each entry, which adds one token at a time to an online softmax.
struct GatedPoolKernel : GatedPool {
  static constexpr int kThreads = kPooledCols / kQuad;
  static constexpr int kTokensAtOnce = 4;
  using Shared = BlockReduction<kThreads>;
  int blocks() const { return task_count * ceil_div(cols, kPooledCols); }

  struct State {
    Quad peak, total, sum;
  };

  CLEAVE_DEVICE void add_tokens(const PoolTask& task, int first, int channel, State& state) const {
    const int run_tokens = gate_bias.rows;
    Quad own[kTokensAtOnce][3];
    CLEAVE_UNROLL for (int token = 0; token < kTokensAtOnce; ++token) {
      if (first + token >= task.tokens) break;
      const int position = task.position + first + token;
      const int entries_ahead = task.entry - position / run_tokens;
      const int start = values.cols - (entries_ahead + 1) * cols;
      own[token][0] = load_quad(floats_of(gates, task.row + first + token) + start, channel, cols);
      own[token][1] = load_quad(floats_of(gate_bias, position % run_tokens) + start, channel, cols);
      own[token][2] = load_quad(floats_of(values, task.row + first + token) + start, channel, cols);
    }
    CLEAVE_UNROLL for (int index = 0; index < kTokensAtOnce * kQuad; ++index) {
      if (first + index / kQuad >= task.tokens) break;
      const Quad* token = own[index / kQuad];
      const int i = index % kQuad;
      const float gate = token[0].at[i] + token[1].at[i];
      const float rescale = expf(fminf(state.peak.at[i] - gate, 0));
      state.peak.at[i] = fmaxf(state.peak.at[i], gate);
      const float weight = expf(gate - state.peak.at[i]);
      state.total.at[i] = fmaf(state.total.at[i], rescale, weight);
      state.sum.at[i] = fmaf(state.sum.at[i], rescale, weight * token[2].at[i]);
    }
  }

  CLEAVE_DEVICE void operator()(Shared& reduce) const {
    const int index = block_index() / ceil_div(cols, kPooledCols);
    const int channel = block_index() % ceil_div(cols, kPooledCols) * kPooledCols + thread_index() * kQuad;
    const PoolTask task = load(tasks + index);
    const auto saved = [&](int row) { return as<float>(task.state + row * state_stride_bytes); };
    State state{{{-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX}}};
    if (task.resumes)
      state = {load_quad(saved(0), channel, cols), load_quad(saved(1), channel, cols),
               load_quad(saved(2), channel, cols)};
    for (int first = 0; first < task.tokens && channel < cols; first += kTokensAtOnce)
      add_tokens(task, first, channel, state);
    if (task.out.data == nullptr) {
      store_run(saved(0), channel, cols, state.peak);
      store_run(saved(1), channel, cols, state.total);
      return store_run(saved(2), channel, cols, state.sum);
    }

    Quad mean;
    float squares = 0;
    CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) {
      mean.at[i] = channel + i < cols ? state.sum.at[i] / state.total.at[i] : 0;
      squares = fmaf(mean.at[i], mean.at[i], squares);
    }
    if (norm_weight != nullptr) {
      const Quad norm_weights = load_quad(norm_weight, channel, cols);
      const float scale = inverse_rms(reduce(squares, Plus{}), cols, epsilon);
      CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) mean.at[i] = mean.at[i] * scale * norm_weights.at[i];
      rope_interleaved(mean, channel - (cols - angle_cols), angles + std::int64_t{index} * angle_cols,
                       angle_cols);
    }
    store_floats(task.out, channel, cols, mean);
  }
};

}  // namespace cleave::cuda
