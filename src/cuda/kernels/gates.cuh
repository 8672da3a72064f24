#pragma once

#include "cuda/kernels/values.cuh"

// The hybrid models' kernels along rows.
namespace cleave::cuda {

struct GateKernel : GateArgs {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  int blocks() const { return QuadOfMatrix::blocks(x); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto [row, col] = QuadOfMatrix(x.cols);
    const Quad values = load_quad(floats_of(x, row), col, x.cols);
    const Quad logits = load_quad(floats_of(gates, row), gates.cols == 1 ? 0 : col, gates.cols);
    Quad sums = accumulates ? load_quad(floats_of(out, row), col, x.cols) : Quad{};
    CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) {
      const float logit = gates.cols == 1 ? logits.at[0] : logits.at[i];
      const float factor = activation == GateActivation::silu ? logit * scale : scale;
      sums.at[i] += values.at[i] * (sigmoid_or_nan(logit) * factor);
    }
    store_run(floats_of(out, row), col, x.cols, sums);
  }
};

/// A block for each row.
struct SignedRootDotsKernel : SignedRootDots {
  static constexpr int kThreads = 128;
  using Shared = BlockReduction<kThreads>;
  int blocks() const { return a.rows; }

  CLEAVE_DEVICE void operator()(Shared& reduce) const {
    const int row = block_index();
    float sum = 0;
    for (int col = thread_index(); col < a.cols; col += kThreads)
      sum = fmaf(load(floats_of(a, row) + col), load(floats_of(b, row) + col), sum);
    sum = reduce(sum, Plus{});
    const float root = copysignf(sqrtf(greater(fabsf(sum), 1e-6F)), sum);
    if (thread_index() == 0) store(floats_of(out, row), sum == 0 ? 0 : root);
  }
};

struct ShortConvolutionKernel : ShortConvolution {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  int blocks() const { return QuadOfMatrix::blocks(out); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto [row, col] = QuadOfMatrix(out.cols);
    const StateSpan span = load(span_of_row + row);
    Quad sums{};
    for (int tap = 0; tap < taps.rows; ++tap) {
      const int token = row - span.first_row - (taps.rows - 1 - tap) * dilation;
      const int position = span.first_position + token;
      if (position < 0) continue;
      const float* input = token < 0 ? floats_of(ring, span.state_row + position % ring_rows)
                                     : floats_of(fresh, span.first_row + token);
      const Quad values = load_quad(input, col, out.cols);
      const Quad weights = load_quad(floats_of(taps, tap), col, out.cols);
      CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) sums.at[i] =
          fmaf(values.at[i], weights.at[i], sums.at[i]);
    }
    store_run(floats_of(out, row), col, out.cols, map(sums, [](float x) { return x * sigmoid_or_nan(x); }));
  }
};

}  // namespace cleave::cuda
