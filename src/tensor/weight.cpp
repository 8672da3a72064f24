#include "tensor/weight.hpp"

#include "base/arithmetic.hpp"

namespace cleave::inline tensor {

std::int64_t packed_bytes(const StoredMatrix& matrix, WeightFormat format) {
  constexpr std::int64_t kScaleAndBiasBytes = 2 * sizeof(float);
  const std::int64_t block = scale_block(format.storage);
  if (block == 0) return matrix.rows * (value_bytes(format.storage, matrix.cols) + kScaleAndBiasBytes);
  const std::int64_t block_bytes =
      value_bytes(format.storage, block) + (format.storage == DType::mxfp4 ? 1 : sizeof(float));
  return matrix.rows * (ceil_div(matrix.cols, block) * block_bytes + kScaleAndBiasBytes);
}

}  // namespace cleave::inline tensor
