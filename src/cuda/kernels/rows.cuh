#pragma once

#include "cuda/kernels/values.cuh"

// Kernels along float32 rows.
namespace cleave::cuda {

/// A block for each run.
struct RmsNormKernel : RmsNorm {
  static constexpr int kThreads = 128;
  static constexpr int kQuads = 2;
  static constexpr int kSpan = kThreads * kQuads * kQuad;
  static constexpr bool kStartsEarly = true;
  using Shared = BlockReduction<kThreads>;
  int blocks() const { return x.rows * (x.cols / norm_weight.cols); }

  CLEAVE_DEVICE void operator()(Shared& reduce) const {
    const int cols = norm_weight.cols;
    const int row = block_index() / (x.cols / cols);
    const int start = block_index() % (x.cols / cols) * cols;
    prefetch_row(floats_of(norm_weight, 0), cols);
    await_earlier_kernels();
    const auto load_span = [&](const float* values, int first, Quad(&quads)[kQuads]) {
      load_runs(values, first, kThreads * kQuad, cols, quads);
    };
    const auto sum_of = [&](auto term) {
      float sum = 0;
      for (int first = thread_index() * kQuad; first < cols; first += kSpan) {
        Quad quads[kQuads];
        load_span(floats_of(x, row) + start, first, quads);
        CLEAVE_UNROLL for (int i = 0; i < kQuads * kQuad; ++i) sum +=
            first + i / kQuad * kThreads * kQuad + i % kQuad < cols ? term(quads[i / kQuad].at[i % kQuad])
                                                                    : 0;
      }
      return reduce(sum, Plus{});
    };
    const bool is_centred = norm_weight.rows > 1;
    const float mean = is_centred ? sum_of([](float value) { return value; }) / static_cast<float>(cols) : 0;
    const float scale =
        inverse_rms(sum_of([=](float value) { return (value - mean) * (value - mean); }), cols, epsilon);
    for (int first = thread_index() * kQuad; first < cols; first += kSpan) {
      Quad quads[kQuads];
      Quad norm_weights[kQuads];
      load_span(floats_of(x, row) + start, first, quads);
      load_span(floats_of(norm_weight, 0), first, norm_weights);
      CLEAVE_UNROLL for (int k = 0; k < kQuads; ++k) {
        const int col = first + k * kThreads * kQuad;
        Quad& quad = quads[k];
        CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) quad.at[i] =
            (quad.at[i] - mean) * scale * norm_weights[k].at[i];
        if (is_centred) add_scaled(load_quad(floats_of(norm_weight, 1), col, cols), 1, quad);
        if (angles.cols > 0)
          rope_interleaved(quad, col - (cols - angles.cols), floats_of(angles, row), angles.cols);
        store_run(floats_of(out, row) + start, col, cols, quad);
        if (rounded.data != nullptr) store_floats(row_at(rounded, row), start + col, start + cols, quad);
      }
    }
  }
};

struct ClampKernel : Clamp {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  int blocks() const { return QuadOfMatrix::blocks(x); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto [row, col] = QuadOfMatrix(x.cols);
    float* values = floats_of(x, row);
    store_run(values, col, x.cols, map(load_quad(values, col, x.cols), [&](float value) {
                return keep_overflow(value, greater(lesser(value, limit), -limit));
              }));
  }
};

/// A block for each row.
struct MoveOverflowToKeysKernel : MoveOverflowToKeys {
  static constexpr int kThreads = 128;
  using Shared = BlockReduction<kThreads>;
  int blocks() const { return keys.rows; }

  static CLEAVE_DEVICE float largest_in(const Tensor& x) {
    float largest = 0;
    for (int col = thread_index(); col < x.cols; col += kThreads)
      largest = LargestMagnitude{}(largest, fabsf(load(floats_of(x, block_index()) + col)));
    return largest;
  }

  static CLEAVE_DEVICE void fill(const Tensor& x, float value) {
    for (int col = thread_index(); col < x.cols; col += kThreads)
      store(floats_of(x, block_index()) + col, value);
  }

  CLEAVE_DEVICE void operator()(Shared& reduce) const {
    float largest = reduce(LargestMagnitude{}(largest_in(keys), largest_in(values)), LargestMagnitude{});
    if (dtype == DType::float16) largest = widen<DType::float16>(narrow<DType::float16>(largest));
    if (dtype == DType::bfloat16) largest = widen<DType::bfloat16>(narrow<DType::bfloat16>(largest));
    if (largest < INFINITY) return;
    fill(keys, NAN);
    fill(values, 0);
  }
};

struct AddScaledKernel : AddScaled {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  int blocks() const { return QuadOfMatrix::blocks(sum); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto [row, col] = QuadOfMatrix(sum.cols);
    Quad values = load_quad(floats_of(sum, row), col, sum.cols);
    add_scaled(load_quad(row_at(x, row), col, sum.cols), scale, values);
    store_run(floats_of(sum, row), col, sum.cols, values);
  }
};

struct SumTermsKernel : SumTerms {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  static constexpr int kAtOnce = 8;
  int blocks() const { return QuadOfMatrix::blocks(out); }

  /// They may come over the bus, so nothing is widened until all are on their way.
  CLEAVE_DEVICE void load_terms(const Term (&own)[kAtOnce], int col, Quad (&values)[kAtOnce]) const {
    using Halves = Vector<std::uint16_t, kQuad>;
    bool is_plain = col + kQuad <= out.cols;
    CLEAVE_UNROLL for (const Term& term : own) is_plain &=
        term.row.dtype == DType::bfloat16 && is_aligned_for<Halves>(term.row.data);
    CLEAVE_UNROLL for (int k = 0; k < kAtOnce && is_plain; ++k) values[k] =
        map(load(as<Halves>(own[k].row.data) + col / kQuad),
            [](std::uint16_t bits) { return widen<DType::bfloat16>(bits); });
    CLEAVE_UNROLL for (int k = 0; k < kAtOnce && !is_plain; ++k) values[k] =
        load_quad(own[k].row, col, out.cols);
  }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto [row, col] = QuadOfMatrix(out.cols);
    Quad sum{};
    for (int first = 0; first < per_row; first += kAtOnce) {
      Term own[kAtOnce];
      CLEAVE_UNROLL for (int k = 0; k < kAtOnce; ++k) own[k] =
          load(terms + std::int64_t{row} * per_row + lesser(first + k, per_row - 1));
      Quad values[kAtOnce];
      load_terms(own, col, values);
      CLEAVE_UNROLL for (int k = 0; k < kAtOnce; ++k) {
        if (first + k < per_row) add_scaled(values[k], own[k].weight, sum);
      }
    }
    store_run(floats_of(out, row), col, out.cols, sum);
  }
};

/// A thread for each pair.
struct RopeKernel : Rope {
  static constexpr int kThreads = 128;
  using Shared = NoSharedMemory;
  constexpr int pairs_in_row() const { return heads.cols / head_cols * (angles.cols / 2); }
  int blocks() const {
    return static_cast<int>(ceil_div(std::int64_t{heads.rows} * pairs_in_row(), kThreads));
  }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const std::int64_t index = std::int64_t{block_index()} * kThreads + thread_index();
    const int row = static_cast<int>(index / pairs_in_row());
    if (row >= heads.rows) return;
    const int half = angles.cols / 2;
    const int in_row = static_cast<int>(index % pairs_in_row());
    const int pair = in_row % half;
    const int col = in_row / half * head_cols + (is_interleaved ? 2 * pair : pair);
    float* first = floats_of(heads, row) + col;
    float* second = first + (is_interleaved ? 1 : half);
    const float* row_angles = floats_of(angles, row / (heads.rows / angles.rows));
    const float cosine = load(row_angles + pair);
    const float sine = load(row_angles + half + pair) * direction;
    const float x = load(first);
    const float y = load(second);
    store(first, x * cosine - y * sine);
    store(second, y * cosine + x * sine);
  }
};

}  // namespace cleave::cuda
