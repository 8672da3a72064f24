#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "base/dtype.hpp"

namespace cleave::inline tensor {

/// A row of int8 is followed by its float32 scale, at this offset.
constexpr std::int64_t scale_offset(int cols) { return round_up(cols, sizeof(float)); }

constexpr std::int64_t row_bytes(DType dtype, int cols) {
  return dtype == DType::int8 ? scale_offset(cols) + size_of(DType::float32) : cols * size_of(dtype);
}

/// A view of a matrix in a Device's memory. Only that Device may look behind `data`.
struct Tensor {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  int rows = 0;
  int cols = 0;
  std::int64_t stride_bytes = 0;

  auto operator<=>(const Tensor&) const = default;

  static Tensor contiguous(std::byte* data, DType dtype, int rows, int cols) {
    return {data, dtype, rows, cols, row_bytes(dtype, cols)};
  }

  constexpr std::byte* row(int index) const { return data + index * stride_bytes; }
  constexpr Tensor slice_rows(int first, int count) const {
    return {row(first), dtype, count, cols, stride_bytes};
  }
  Tensor slice_cols(int first, int count) const {
    return {data + first * size_of(dtype), dtype, rows, count, stride_bytes};
  }
  /// Makes each row `parts` rows, such as one for each head. The rows must have no gaps between them.
  Tensor split_rows(int parts) const { return contiguous(data, dtype, rows * parts, cols / parts); }
  /// The first row, `count` times over. For reading only.
  Tensor repeat_row(int count) const { return {data, dtype, count, cols, 0}; }
};

}  // namespace cleave::inline tensor
