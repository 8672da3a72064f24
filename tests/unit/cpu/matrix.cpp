#include "cpu/matrix.hpp"

#include <algorithm>
#include <cmath>

namespace cleave {

double rounding_error(DType type, double value, double largest) {
  switch (type) {
    case DType::bfloat16: return 0x1p-8 * std::abs(value);
    case DType::float16: return std::max(0x1p-11 * std::abs(value), 0x1p-25);
    case DType::int8: return largest * (0.5 / 127 + 4 * kRoundoff);
    default: return kRoundoff * std::abs(value);
  }
}

double largest_magnitude(const Matrix& matrix, int row) {
  float largest = 0;
  for (int col = 0; col < matrix.cols; ++col) largest = std::max(largest, std::abs(matrix(row, col)));
  return largest;
}

Matrix rounded(const Matrix& matrix, DType type) {
  Matrix result = matrix;
  for (int row = 0; row < matrix.rows; ++row) {
    const double step = largest_magnitude(matrix, row) / 127;
    if (step == 0) continue;
    for (float& value : result.row(row)) {
      value =
          type == DType::int8 ? static_cast<float>(std::round(value / step) * step) : round_to(type, value);
    }
  }
  return result;
}

}  // namespace cleave
