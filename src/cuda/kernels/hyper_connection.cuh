#pragma once

#include "cuda/kernels/values.cuh"

// The two halves of a hyper-connection, compiled for up to 4 residual streams, and for kMaxStreams.
namespace cleave::cuda {

/// The projection has few outputs and many inputs, so a block takes a slice of the inputs, and keeps its
/// weights in registers for several tokens. It sums the squares too.
struct HcProjectKernel : HcPre {
  static constexpr int kThreads = 256;
  static constexpr int kResidentBlocks = 2;
  static constexpr bool kStartsEarly = true;
  static constexpr int kWarpOutputs = 3;
  static constexpr int kOutputs = kWarpOutputs * kThreads / kLanes;
  static constexpr int kQuads = kProjectedCols / kLanes / kQuad;
  static constexpr int kTokens = 16;
  int blocks() const {
    return partials.cols * ceil_div(projection.rows, kOutputs) * ceil_div(streams.rows, kTokens);
  }
  using Shared = NoSharedMemory;

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const int slice = block_index() % partials.cols;
    const int groups = ceil_div(projection.rows, kOutputs);
    const int first_output = block_index() / partials.cols % groups * kOutputs + warp_index() * kWarpOutputs;
    const int first_token = block_index() / partials.cols / groups * kTokens;
    const int col = slice * kProjectedCols + lane_index() * kQuad;
    const auto weights_of = [&](int i) {
      return floats_of(projection, lesser(first_output + i, projection.rows - 1));
    };
    const auto prefetch_slice = [&](const float* row) {
      CLEAVE_UNROLL for (int i = 0; i < kQuads; ++i)
          prefetch(row + lesser(col + i * kLanes * kQuad, streams.cols - 1));
    };
    CLEAVE_UNROLL for (int i = 0; i < kWarpOutputs; ++i) prefetch_slice(weights_of(i));
    await_earlier_kernels();
    const int end = lesser(first_token + kTokens, streams.rows);
    for (int token = first_token + 1 + warp_index(); token < end; token += kThreads / kLanes)
      prefetch_slice(floats_of(streams, token));
    if (first_output >= projection.rows) return;

    Quad weights[kWarpOutputs][kQuads];
    CLEAVE_UNROLL for (int i = 0; i < kWarpOutputs; ++i)
        load_runs(weights_of(i), col, kLanes * kQuad, streams.cols, weights[i]);
    for (int token = first_token; token < end; ++token) {
      Quad x[kQuads];
      load_runs(floats_of(streams, token), col, kLanes * kQuad, streams.cols, x);
      float sums[kWarpOutputs + 1] = {};
      CLEAVE_UNROLL for (int k = 0; k < kQuads * kQuad; ++k) {
        const float value = x[k / kQuad].at[k % kQuad];
        CLEAVE_UNROLL for (int i = 0; i < kWarpOutputs; ++i) sums[i] =
            fmaf(value, weights[i][k / kQuad].at[k % kQuad], sums[i]);
        sums[kWarpOutputs] = fmaf(value, value, sums[kWarpOutputs]);
      }
      const float sum = sum_each(sums);
      constexpr int kLanesOfSum = kLanes / (kWarpOutputs + 1);
      const int own = lane_index() / kLanesOfSum;
      const bool is_wanted = own < kWarpOutputs ? first_output + own < projection.rows : first_output == 0;
      const int row =
          token * (projection.rows + 1) + (own < kWarpOutputs ? first_output + own : projection.rows);
      if (is_wanted && lane_index() % kLanesOfSum == 0) store(floats_of(partials, row) + slice, sum);
    }
  }
};

/// Two blocks for each token: one sums the residual streams, while the other finds H_post and H_res.
template <int max_streams>
struct HcPreKernel : HcPre {
  static constexpr int kThreads = 512;
  static constexpr bool kStartsEarly = true;
  static constexpr int kQuads = 2;
  static constexpr int kSpan = kThreads * kQuads * kQuad;
  int blocks() const { return 2 * streams.rows; }

  struct Shared {
    BlockReduction<kThreads> reduce;
    float sums[max_streams * (max_streams + 2) + 1];
    float coefficients[max_streams * (max_streams + 2)];
  };

  /// H_pre and H_post. H_res is left as logits.
  CLEAVE_DEVICE void find_coefficients(int token, int n, Shared& shared) const {
    constexpr int kLanesOfSum = 8;
    const int count = projection.rows;
    const int own = lesser(thread_index(), count - 1);
    const float scale = load(floats_of(scale_and_bias, 0) + own);
    const float bias = load(floats_of(scale_and_bias, 1) + own);
    for (int first = warp_index() * (kLanes / kLanesOfSum); first <= count; first += kThreads / kLanesOfSum) {
      const int index = lesser(first + lane_index() / kLanesOfSum, count);
      float sum = 0;
      for (int slice = lane_index() % kLanesOfSum * kQuad; slice < partials.cols;
           slice += kLanesOfSum * kQuad) {
        const Quad quad = load_quad(floats_of(partials, token * (count + 1) + index), slice, partials.cols);
        sum += (quad.at[0] + quad.at[1]) + (quad.at[2] + quad.at[3]);
      }
      sum = reduce_lanes<kLanesOfSum>(sum, Plus{});
      if (lane_index() % kLanesOfSum == 0 && first + lane_index() / kLanesOfSum <= count)
        shared.sums[index] = sum;
    }
    sync_block();
    if (thread_index() < count) {
      const float logit =
          shared.sums[own] * inverse_rms(shared.sums[count], streams.cols, norm_epsilon) * scale + bias;
      const float share = 1 / (1 + expf(-logit));
      shared.coefficients[own] = own < n ? share + epsilon : own < 2 * n ? 2 * share : logit;
    }
    sync_block();
  }

  /// In one thread's registers, and on a factor for each row and column rather than on the matrix. A smaller
  /// matrix is padded with the identity.
  CLEAVE_DEVICE void sinkhorn(float* logits, int n) const {
    float matrix[max_streams][max_streams];
    float factors[2][max_streams];  // of the rows, and of the columns
    CLEAVE_UNROLL for (int row = 0; row < max_streams; ++row) {
      float peak = -INFINITY;
      float total = 0;
      CLEAVE_UNROLL for (int col = 0; col < max_streams; ++col) {
        matrix[row][col] = row < n && col < n ? logits[row * n + col] : row == col ? 0 : -INFINITY;
        peak = fmaxf(peak, matrix[row][col]);
      }
      CLEAVE_UNROLL for (float& value : matrix[row]) total += value = fast_exp(value - peak);
      CLEAVE_UNROLL for (int col = 0; col < max_streams; ++col) matrix[row][col] =
          fmaf(matrix[row][col], fast_reciprocal(total), row < n && col < n ? epsilon : 0);
      factors[0][row] = factors[1][row] = 1;
    }
    const auto normalize = [&](int side) {
      CLEAVE_UNROLL for (int line = 0; line < max_streams; ++line) {
        float total = 0;
        CLEAVE_UNROLL for (int i = 0; i < max_streams; ++i) total =
            fmaf(side == 0 ? matrix[line][i] : matrix[i][line], factors[1 - side][i], total);
        factors[side][line] *= fast_reciprocal(fmaf(total, factors[side][line], epsilon));
      }
    };
    for (int iteration = 0; iteration < sinkhorn_iterations; ++iteration) {
      if (iteration > 0) normalize(0);
      normalize(1);
    }
    CLEAVE_UNROLL for (int index = 0; index < max_streams * max_streams; ++index) {
      const int row = index / max_streams;
      const int col = index % max_streams;
      if (row < n && col < n) logits[row * n + col] = matrix[row][col] * factors[0][row] * factors[1][col];
    }
  }

  CLEAVE_DEVICE void sum_streams(int token, int n, Shared& shared) const {
    float* const row = floats_of(out, token);
    float squares = 0;
    Quad summed[kQuads];
    int first = thread_index() * kQuad - kSpan;
    for (int start = 0; start < out.cols; start += kSpan) {
      first += kSpan;
      Quad values[max_streams][kQuads];
      CLEAVE_UNROLL for (int i = 0; i < max_streams; ++i)
          load_runs(floats_of(streams, token) + std::int64_t{i} * out.cols, first, kThreads * kQuad,
                    i < n ? out.cols : 0, values[i]);
      if (start == 0) find_coefficients(token, n, shared);  // while those are on their way
      CLEAVE_UNROLL for (int k = 0; k < kQuads; ++k) {
        summed[k] = {};
        CLEAVE_UNROLL for (int i = 0; i < max_streams; ++i)
            add_scaled(values[i][k], i < n ? shared.coefficients[i] : 0, summed[k]);
        CLEAVE_UNROLL for (const float value : summed[k].at) squares = fmaf(value, value, squares);
        if (norm_weight == nullptr || start + kSpan < out.cols)
          store_run(row, first + k * kThreads * kQuad, out.cols, summed[k]);
      }
    }
    if (norm_weight == nullptr) return;
    Quad norm_weights[kQuads];
    load_runs(norm_weight, first, kThreads * kQuad, out.cols, norm_weights);
    const float scale = inverse_rms(shared.reduce(squares, Plus{}), out.cols, norm_epsilon);
    while (true) {  // from the last span, which is still in the registers
      CLEAVE_UNROLL for (int k = 0; k < kQuads; ++k) {
        CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) summed[k].at[i] =
            summed[k].at[i] * scale * norm_weights[k].at[i];
        store_run(row, first + k * kThreads * kQuad, out.cols, summed[k]);
      }
      first -= kSpan;
      if (first < 0) return;
      load_runs(row, first, kThreads * kQuad, out.cols, summed);
      load_runs(norm_weight, first, kThreads * kQuad, out.cols, norm_weights);
    }
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    if (norm_weight != nullptr) prefetch_row(norm_weight, out.cols);
    for (int row = 0; row < scale_and_bias.rows; ++row)
      prefetch_row(floats_of(scale_and_bias, row), projection.rows);
    await_earlier_kernels();
    const int n = streams.cols / out.cols;
    const int token = block_index() / 2;
    if (block_index() % 2 == 0) return sum_streams(token, n, shared);
    find_coefficients(token, n, shared);
    if (warp_index() > 0) return;
    if (const int h_res = 2 * n; lane_index() == 0 && coefficients.cols > n)
      sinkhorn(shared.coefficients + h_res, n);
    sync_warp();
    for (int index = lane_index(); index < coefficients.cols; index += kLanes)
      store(floats_of(coefficients, token) + index, shared.coefficients[index]);
  }
};

template <int max_streams>
struct HcPostKernel : HcPost {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  int blocks() const { return QuadOfMatrix::blocks(update); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const int cols = update.cols;
    const int n = streams.cols / cols;
    const QuadOfMatrix own(cols);
    const auto stream = [&](int index) { return floats_of(streams, own.row) + std::int64_t{index} * cols; };
    // The update is one more source, whose coefficients come before those of the streams.
    Vector<float, 1> shares[max_streams + 1][max_streams];
    Quad sources[max_streams + 1];
    CLEAVE_UNROLL for (int from = 0; from <= max_streams; ++from)
        load_runs(floats_of(coefficients, own.row) + (from + 1) * n, 0, 1, from <= n ? n : 0, shares[from]);
    CLEAVE_UNROLL for (int from = 0; from <= max_streams; ++from) sources[from] =
        load_quad(from == 0 ? floats_of(update, own.row) : stream(from - 1), own.col, from <= n ? cols : 0);
    CLEAVE_UNROLL for (int to = 0; to < max_streams; ++to) {
      Quad sum{};
      CLEAVE_UNROLL for (int from = 1; from <= max_streams; ++from)
          add_scaled(sources[from], shares[from][to].at[0], sum);
      add_scaled(sources[0], shares[0][to].at[0], sum);
      if (to < n) store_run(stream(to), own.col, cols, sum);
    }
  }
};

}  // namespace cleave::cuda
