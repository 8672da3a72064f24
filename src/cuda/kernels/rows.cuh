#pragma once

#include "cuda/kernels/values.cuh"

// Kernels along float32 rows.
namespace cleave::cuda {

/// A block for each run.
struct RmsNormKernel : RmsNorm {
  static constexpr int kThreads = 128;
  using Shared = BlockReduction<kThreads>;
  int blocks() const { return x.rows * (x.cols / gain.cols); }

  CLEAVE_DEVICE void operator()(Shared& reduce) const {
    const int cols = gain.cols;
    const int row = block_index() / (x.cols / cols);
    const int first = block_index() % (x.cols / cols) * cols;
    const float* values = floats_of(x, row) + first;
    const auto mean_of = [&](auto term) {
      float sum = 0;
      for (int col = thread_index() * kQuad; col < cols; col += kThreads * kQuad) {
        const Quad quad = load_quad(values, col, cols);
        CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) sum += col + i < cols ? term(quad.at[i]) : 0;
      }
      return reduce(sum, Plus{}) / static_cast<float>(cols);
    };
    const bool is_centred = gain.rows > 1;
    const float mean = is_centred ? mean_of([](float value) { return value; }) : 0;
    const float variance = mean_of([=](float value) { return (value - mean) * (value - mean); });
    const float scale = keep_overflow(variance, 1 / sqrtf(variance + epsilon));
    for (int col = thread_index() * kQuad; col < cols; col += kThreads * kQuad) {
      Quad quad = load_quad(values, col, cols);
      const Quad gains = load_quad(floats_of(gain, 0), col, cols);
      CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) quad.at[i] = (quad.at[i] - mean) * scale * gains.at[i];
      if (is_centred) add_scaled(load_quad(floats_of(gain, 1), col, cols), 1, quad);
      store_run(floats_of(out, row) + first, col, cols, quad);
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
  int blocks() const { return QuadOfMatrix::blocks(out); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto [row, col] = QuadOfMatrix(out.cols);
    Quad sum{};
    CLEAVE_UNROLL_4 for (int k = 0; k < per_row; ++k) {
      const Term term = load(terms + std::int64_t{row} * per_row + k);
      add_scaled(load_quad(term.row, col, out.cols), term.weight, sum);
    }
    store_run(floats_of(out, row), col, out.cols, sum);
  }
};

/// A thread for each pair.
struct RotateKernel : Rotate {
  static constexpr int kThreads = 128;
  using Shared = NoSharedMemory;
  int blocks() const {
    return static_cast<int>(ceil_div(std::int64_t{heads.rows} * (heads.cols / 2), kThreads));
  }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const std::int64_t index = std::int64_t{block_index()} * kThreads + thread_index();
    const int row = static_cast<int>(index / (heads.cols / 2));
    if (row >= heads.rows) return;
    const int half = angles.cols / 2;
    const int in_row = static_cast<int>(index % (heads.cols / 2));
    const int pair = in_row % half;
    const int col = 2 * (in_row - pair) + (pairs_neighbours ? 2 * pair : pair);
    float* first = floats_of(heads, row) + col;
    float* second = first + (pairs_neighbours ? 1 : half);
    const float* turns = floats_of(angles, row / (heads.rows / angles.rows));
    const float cosine = load(turns + pair);
    const float sine = load(turns + half + pair) * direction;
    const float x = load(first);
    const float y = load(second);
    store(first, x * cosine - y * sine);
    store(second, y * cosine + x * sine);
  }
};

}  // namespace cleave::cuda
