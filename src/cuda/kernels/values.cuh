#pragma once

#include "cuda/kernel_args.hpp"
#include "cuda/kernels/threads.cuh"

// Reading and writing rows of any type, four values at a time.
namespace cleave::cuda {

/// What one instruction moves.
template <typename T, int count>
struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Vector {
  T at[count];
};

constexpr int kQuad = 4;
using Quad = Vector<float, kQuad>;

template <typename T>
CLEAVE_DEVICE T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

CLEAVE_DEVICE float* floats_of(const Tensor& tensor, int row) { return as<float>(row_at(tensor, row).data); }

template <DType type>
CLEAVE_DEVICE float widen(std::uint16_t bits) {
  if constexpr (type == DType::float16) return widen_float16(bits);
  return float_of_bits(static_cast<unsigned>(bits) << 16);
}

template <DType type>
CLEAVE_DEVICE std::uint16_t narrow(float value) {
  if constexpr (type == DType::float16) return narrow_to_float16(value);
  return narrow_to_bfloat16(value);
}

template <typename Whole, typename T>
CLEAVE_DEVICE bool is_aligned_for(const T* place) {
  return alignof(Whole) == sizeof(T) || reinterpret_cast<std::uintptr_t>(place) % alignof(Whole) == 0;
}

/// Zeros from `cols` on.
template <int count, typename T>
CLEAVE_DEVICE Vector<T, count> load_run(const T* row, int col, int cols) {
  using Run = Vector<T, count>;
  if (col + count <= cols && is_aligned_for<Run>(row + col))
    return load(reinterpret_cast<const Run*>(row + col));
  Run run{};
  CLEAVE_UNROLL for (int i = 0; i < count; ++i) {
    if (col + i < cols) run.at[i] = load(row + col + i);
  }
  return run;
}

/// The runs that begin every `step` columns. Where rows are aligned there is no branch between their loads,
/// so all are in flight together.
template <typename T, int width, int count>
CLEAVE_DEVICE void load_runs(const T* row, int first, int step, int cols, Vector<T, width> (&runs)[count]) {
  using Run = Vector<T, width>;
  if (cols % width == 0 && is_aligned_for<Run>(row)) {
    CLEAVE_UNROLL for (int i = 0; i < count; ++i) runs[i] =
        first + i * step < cols ? load(reinterpret_cast<const Run*>(row + first + i * step)) : Run{};
    return;
  }
  CLEAVE_UNROLL for (int i = 0; i < count * width; ++i) {
    const int col = first + i / width * step + i % width;
    runs[i / width].at[i % width] = col < cols ? load(row + col) : T{};
  }
}

template <int count, typename T>
CLEAVE_DEVICE void store_run(T* row, int col, int cols, Vector<T, count> run) {
  using Run = Vector<T, count>;
  if (col + count <= cols && is_aligned_for<Run>(row + col))
    return store(reinterpret_cast<Run*>(row + col), run);
  CLEAVE_UNROLL for (int i = 0; i < count; ++i) {
    if (col + i < cols) store(row + col + i, run.at[i]);
  }
}

template <typename T, int count, typename Function>
CLEAVE_DEVICE auto map(Vector<T, count> run, Function function) {
  Vector<decltype(function(run.at[0])), count> result;
  CLEAVE_UNROLL for (int i = 0; i < count; ++i) result.at[i] = function(run.at[i]);
  return result;
}

CLEAVE_DEVICE Quad load_quad(const float* row, int col, int cols) { return load_run<kQuad>(row, col, cols); }

CLEAVE_DEVICE Quad load_quad(Row row, int col, int cols) {
  if (row.dtype == DType::float32) return load_quad(as<float>(row.data), col, cols);
  if (row.dtype == DType::int8) {
    const float scale = load(as<float>(row.data + scale_offset(cols)));
    return map(load_run<kQuad>(as<std::int8_t>(row.data), col, cols),
               [=](std::int8_t code) { return static_cast<float>(code) * scale; });
  }
  const bool is_float16 = row.dtype == DType::float16;
  return map(load_run<kQuad>(as<std::uint16_t>(row.data), col, cols), [=](std::uint16_t bits) {
    return is_float16 ? widen<DType::float16>(bits) : widen<DType::bfloat16>(bits);
  });
}

/// To a floating type.
template <int count>
CLEAVE_DEVICE void store_floats(Row row, int col, int cols, Vector<float, count> values) {
  if (row.dtype == DType::float32) return store_run(as<float>(row.data), col, cols, values);
  const bool is_float16 = row.dtype == DType::float16;
  store_run(as<std::uint16_t>(row.data), col, cols, map(values, [=](float value) {
              return is_float16 ? narrow<DType::float16>(value) : narrow<DType::bfloat16>(value);
            }));
}

/// Rounds the product and then the sum, as the CPU does.
CLEAVE_DEVICE void add_scaled(Quad x, float scale, Quad& sum) {
  CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) sum.at[i] += x.at[i] * scale;
}

/// Prefetches as much of a row as the block has threads for, with a sector each.
CLEAVE_DEVICE void prefetch_row(const float* row, int cols) {
  if (const int col = thread_index() * 8; col < cols) prefetch(row + col);
}

/// RoPE on the rotary part of a quad, which starts at rotary column `first`: even, and maybe negative.
CLEAVE_DEVICE void rope_interleaved(Quad& quad, int first, const float* angles, int cols) {
  CLEAVE_UNROLL for (int i = 0; i < kQuad; i += 2) {
    if (first + i < 0 || first + i >= cols) continue;
    const float cosine = load(angles + (first + i) / 2);
    const float sine = load(angles + (cols + first + i) / 2);
    const float x = quad.at[i];
    quad.at[i] = x * cosine - quad.at[i + 1] * sine;
    quad.at[i + 1] = quad.at[i + 1] * cosine + x * sine;
  }
}

/// A thread's part in a kernel that gives each one a quad of a matrix.
struct QuadOfMatrix {
  static constexpr int kThreads = 128;
  static constexpr int blocks_in_row(int cols) { return ceil_div(cols, kQuad * kThreads); }
  static int blocks(const Tensor& matrix) { return matrix.rows * blocks_in_row(matrix.cols); }

  CLEAVE_DEVICE explicit QuadOfMatrix(int cols)
      : row(block_index() / blocks_in_row(cols)),
        col((block_index() % blocks_in_row(cols) * kThreads + thread_index()) * kQuad) {}

  int row, col;
};

}  // namespace cleave::cuda
