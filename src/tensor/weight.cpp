#include "tensor/weight.hpp"

namespace cleave {

std::int64_t packed_bytes(const StoredMatrix& matrix, WeightFormat format) {
  const std::int64_t scale_and_bias_bytes = 2 * size_of(DType::float32);
  return matrix.rows * (matrix.cols * size_of(format.storage) + scale_and_bias_bytes);
}

}  // namespace cleave
