#include "device/matrix.hpp"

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

Reference bounded_matmul(const Matrix& x, const Matrix& weight, DType activation_type,
                         std::span<const float> bias) {
  const double sum_error = (x.cols + 16) * kRoundoff;
  Reference result(x.rows, weight.rows);
  for (int row = 0; row < x.rows; ++row) {
    const double largest = largest_magnitude(x, row);
    for (int output = 0; output < weight.rows; ++output) {
      Bounded& sum = result(row, output);
      if (!bias.empty()) sum = {bias[output], sum_error * std::abs(bias[output])};
      for (int input = 0; input < x.cols; ++input) {
        const double value = x(row, input);
        sum.value += value * weight(output, input);
        sum.error += std::abs(weight(output, input)) *
                     (rounding_error(activation_type, value, largest) + sum_error * std::abs(value));
      }
    }
  }
  return result;
}

}  // namespace cleave
