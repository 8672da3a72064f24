#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensor/weight_encoding.hpp"

namespace cleave::inline tensor {

/// A rectangle of a matrix. In a quantised matrix, `first_col` must begin a scale block.
struct Region {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t first_col = 0;
  std::int64_t cols = 0;
};

/// A region of a quantised matrix, row after row. Every row has its own copy of its scales.
struct Codes {
  std::vector<std::uint8_t> bytes;  // see `value_bytes`
  std::vector<float> scales;        // see `EncodingInfo::scales_per_block`
};

/// How a quantised matrix is read at its stored width.
struct CodeSource {
  std::int64_t block_rows = 1;  // runs of so many rows have the same scales
  std::int64_t block_cols = 0;  // runs of so many columns are a block; 0 is the whole row
  std::function<Codes(const Region&)> read;

  std::int64_t blocks_in(std::int64_t cols) const;
};

/// A matrix that is read lazily, so that a rank can slice it first and read only its own shard. A quantised
/// matrix stays so through any operation that keeps its scale blocks whole, and else becomes float32.
struct StoredMatrix {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  WeightEncoding encoding = WeightEncoding::float32;
  /// Reads values in row-major order from the `first` on, widened or dequantised. Safe on any thread.
  std::function<void(std::int64_t first, std::span<float> out)> read;
  /// If `encoding` is quantised. Its `block_cols` is then `scale_block(encoding)`.
  CodeSource codes;

  /// The result is float32 if the blocks of `codes` are not as wide as those of `encoding`.
  static StoredMatrix quantized(std::int64_t rows, std::int64_t cols, WeightEncoding encoding,
                                CodeSource codes);

  StoredMatrix slice_rows(std::int64_t first_row, std::int64_t count) const;
  StoredMatrix slice_cols(std::int64_t first_col, std::int64_t count) const;
  std::vector<float> read_all() const;
};

/// `top` above `bottom`.
StoredMatrix stack(const StoredMatrix& top, const StoredMatrix& bottom);
/// The same for one or more, from the top down.
StoredMatrix stack(std::span<const StoredMatrix> parts);

/// For small matrices: the first read brings all of `matrix` into memory.
StoredMatrix transpose(const StoredMatrix& matrix);

}  // namespace cleave::inline tensor
