#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.hpp"

namespace cleave {

/// A view of a matrix in a Device's memory. Only that Device may look behind `data`.
struct Tensor {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  int rows = 0;
  int cols = 0;
  std::int64_t stride_bytes = 0;

  static Tensor contiguous(std::byte* data, DType dtype, int rows, int cols) {
    return {data, dtype, rows, cols, cols * size_of(dtype)};
  }

  std::byte* row(int index) const { return data + index * stride_bytes; }
  Tensor slice_rows(int first, int count) const { return {row(first), dtype, count, cols, stride_bytes}; }
  Tensor slice_cols(int first, int count) const {
    return {data + first * size_of(dtype), dtype, rows, count, stride_bytes};
  }
};

}  // namespace cleave
