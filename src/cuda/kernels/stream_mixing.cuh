#pragma once

#include "cuda/kernels/values.cuh"

// The two sides of a hyper-connection.
namespace cleave::cuda {

/// A block for each token.
struct ReadStreamsKernel : ReadStreams {
  static constexpr int kThreads = 256;
  int blocks() const { return streams.rows; }

  struct Shared {
    BlockReduction<kThreads> reduce;
    float coefficients[kMostStreams * (kMostStreams + 2)];
  };

  /// For one warp, in which each of `n` lanes has a row of the matrix, and then a column.
  CLEAVE_DEVICE void sinkhorn(float* matrix, int n) const {
    const int line = lane_index();
    const int count = line < n ? n : 0;
    const auto normalize = [&](int first, int step, float guard, float floor) {
      float total = 0;
      for (int i = 0, at = first; i < count; ++i, at += step) total += matrix[at];
      for (int i = 0, at = first; i < count; ++i, at += step)
        matrix[at] = matrix[at] / (total + guard) + floor;
      sync_warp();
    };
    const int row = line * n;
    float peak = -INFINITY;
    for (int i = 0; i < count; ++i) peak = fmaxf(peak, matrix[row + i]);
    for (int i = 0; i < count; ++i) matrix[row + i] = expf(matrix[row + i] - peak);
    normalize(row, 1, 0, epsilon);
    for (int iteration = 0; iteration < sinkhorn_iterations; ++iteration) {
      if (iteration > 0) normalize(row, 1, epsilon, 0);
      normalize(line, n, epsilon, 0);
    }
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const int n = streams.cols / out.cols;
    const float* values = floats_of(streams, block_index());
    float squares = 0;
    for (int col = thread_index() * kQuad; col < streams.cols; col += kThreads * kQuad) {
      const Quad quad = load_quad(values, col, streams.cols);
      CLEAVE_UNROLL for (const float value : quad.at) squares = fmaf(value, value, squares);
    }
    const float mean_square = shared.reduce(squares, Plus{}) / static_cast<float>(streams.cols);
    const float gain = keep_overflow(mean_square, 1 / sqrtf(mean_square + norm_epsilon));

    const int own = thread_index();
    float* place = floats_of(coefficients, block_index()) + own;
    if (own < coefficients.cols) {
      const float logit = load(place) * gain * load(floats_of(scale_and_bias, 0) + own) +
                          load(floats_of(scale_and_bias, 1) + own);
      const float share = 1 / (1 + expf(-logit));
      shared.coefficients[own] = own < n ? share + epsilon : own < 2 * n ? 2 * share : logit;
    }
    sync_block();
    if (const int carries = 2 * n; coefficients.cols > n && warp_index() == 0)
      sinkhorn(shared.coefficients + carries, n);

    for (int col = thread_index() * kQuad; col < out.cols; col += kThreads * kQuad) {
      Quad sum{};
      for (int i = 0; i < n; ++i)
        add_scaled(load_quad(values + std::int64_t{i} * out.cols, col, out.cols), shared.coefficients[i],
                   sum);
      store_run(floats_of(out, block_index()), col, out.cols, sum);
    }
    sync_block();
    if (own < coefficients.cols) store(place, shared.coefficients[own]);
  }
};

struct WriteStreamsKernel : WriteStreams {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  int blocks() const { return QuadOfMatrix::blocks(update); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const int cols = update.cols;
    const int n = streams.cols / cols;
    const QuadOfMatrix own(cols);
    const auto stream = [&](int index) { return floats_of(streams, own.row) + std::int64_t{index} * cols; };
    const float* writes = floats_of(coefficients, own.row) + n;
    const float* carries = writes + n;
    const Quad added = load_quad(floats_of(update, own.row), own.col, cols);
    Quad before[kMostStreams];
    CLEAVE_UNROLL for (int from = 0; from < kMostStreams; ++from) before[from] =
        from < n ? load_quad(stream(from), own.col, cols) : Quad{};
    for (int to = 0; to < n; ++to) {
      Quad sum{};
      CLEAVE_UNROLL for (int from = 0; from < kMostStreams; ++from) {
        if (from < n) add_scaled(before[from], load(&carries[from * n + to]), sum);
      }
      add_scaled(added, load(writes + to), sum);
      store_run(stream(to), own.col, cols, sum);
    }
  }
};

}  // namespace cleave::cuda
