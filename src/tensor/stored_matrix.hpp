#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/dtype.hpp"

namespace cleave {

/// A matrix that has not been read yet. Cutting it first is how a rank reads only its own part.
struct StoredMatrix {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  DType dtype = DType::float32;
  /// Reads values in row-major order from the `first` on, widened exactly. Safe on any thread.
  std::function<void(std::int64_t first, std::span<float> out)> read;

  StoredMatrix slice_rows(std::int64_t first_row, std::int64_t count) const;
  StoredMatrix slice_cols(std::int64_t first_col, std::int64_t count) const;
  std::vector<float> read_all() const;
};

/// The narrowest type that holds the values of both exactly.
DType common_dtype(DType a, DType b);

/// `top` above `bottom`.
StoredMatrix stack(const StoredMatrix& top, const StoredMatrix& bottom);

/// For small matrices: the first read brings all of `matrix` into memory.
StoredMatrix transpose(const StoredMatrix& matrix);

}  // namespace cleave
