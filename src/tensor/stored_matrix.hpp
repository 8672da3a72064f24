#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/dtype.hpp"

namespace cleave::inline tensor {

/// A rectangle of a matrix. In a quantised one, it begins where a run of columns that share a scale does.
struct Region {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t first_col = 0;
  std::int64_t cols = 0;
};

/// A region of a quantised matrix, row after row. Every row has its own copy of its scales.
struct Codes {
  std::vector<std::uint8_t> bytes;  // in mxfp4, two to a byte and the first in the low half
  std::vector<float> scales;
};

/// How a quantised matrix is read at its stored width.
struct CodeSource {
  std::int64_t block_rows = 1;  // runs of so many rows have the same scales
  std::int64_t block_cols = 0;  // runs of so many columns share a scale; 0 is the whole row
  std::function<Codes(const Region&)> read;

  std::int64_t scales_in(std::int64_t cols) const;
};

/// A matrix that has not been read yet. Cutting it first is how a rank reads only its own part.
/// A quantised matrix stays so through any operation that keeps its blocks whole, and else becomes float32.
struct StoredMatrix {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  DType dtype = DType::float32;
  /// Reads values in row-major order from the `first` on, widened or dequantised. Safe on any thread.
  std::function<void(std::int64_t first, std::span<float> out)> read;
  /// If `dtype` is quantised. Its `block_cols` is then `scale_block(dtype)`.
  CodeSource codes;

  /// Is float32 if `codes` has blocks of another width than `dtype` does.
  static StoredMatrix quantized(std::int64_t rows, std::int64_t cols, DType dtype, CodeSource codes);

  StoredMatrix slice_rows(std::int64_t first_row, std::int64_t count) const;
  StoredMatrix slice_cols(std::int64_t first_col, std::int64_t count) const;
  std::vector<float> read_all() const;
};

/// `top` above `bottom`.
StoredMatrix stack(const StoredMatrix& top, const StoredMatrix& bottom);

/// For small matrices: the first read brings all of `matrix` into memory.
StoredMatrix transpose(const StoredMatrix& matrix);

}  // namespace cleave::inline tensor
