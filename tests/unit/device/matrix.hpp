#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.hpp"

namespace cleave {

/// Values on the host, row after row.
template <typename T>
struct Grid {
  Grid(int row_count, int col_count, T value = {})
      : rows(row_count), cols(col_count), values(std::int64_t{rows} * cols, value) {}

  T& operator()(int row, int col) { return values[std::int64_t{row} * cols + col]; }
  const T& operator()(int row, int col) const { return values[std::int64_t{row} * cols + col]; }
  std::span<T> row(int index) { return std::span(values).subspan(std::int64_t{index} * cols, cols); }

  Grid slice_rows(int first, int count) const {
    return of(count, cols, [&](int row, int col) { return (*this)(first + row, col); });
  }

  template <typename ValueAt>
  static Grid of(int rows, int cols, const ValueAt& value_at) {
    Grid grid(rows, cols);
    for (int row = 0; row < rows; ++row) {
      for (int col = 0; col < cols; ++col) grid(row, col) = value_at(row, col);
    }
    return grid;
  }

  int rows;
  int cols;
  std::vector<T> values;
};

/// A float64 result, and the most that correct arithmetic of a lower precision can differ from it.
struct Bounded {
  double value = 0;
  double error = 0;
};

using Matrix = Grid<float>;
using Reference = Grid<Bounded>;

/// The relative error of one rounding to float32.
constexpr double kRoundoff = 0x1p-24;

/// The most that rounding to `type` changes a value. For int8, `largest` is what its scale must cover.
double rounding_error(DType type, double value, double largest = 0);

double largest_magnitude(const Matrix& matrix, int row);

/// The nearest values that `type` holds; int8 has a scale for each row.
Matrix rounded(const Matrix& matrix, DType type);

/// For a matmul that rounds `x` to `activation_type`. Inputs may be off by a few roundings, as an activation
/// is.
Reference bounded_matmul(const Matrix& x, const Matrix& weight, DType activation_type,
                         std::span<const float> bias);

}  // namespace cleave
