#pragma once

#include <cstdint>
#include <memory>

#include "tensor/stored_matrix.hpp"

namespace cleave::inline tensor {

/// How a Device is to hold and multiply a weight.
struct WeightFormat {
  WeightEncoding encoding = WeightEncoding::float32;
  /// Multiply in float32. Otherwise a Device may round the activations to a type that suits the encoding.
  bool exact = true;
  /// Apply one Hadamard rotation to both the weight and its activations before they are quantised. It cancels
  /// in the matmul, and spreads an outlier over its block, which allows a finer scale.
  bool hadamard = false;
  /// It is an up projection, and best lies beside the gate that was packed just before it.
  bool follows_gate = false;
  /// Unless 0, a Device may sum the inputs in parts of this many, so that threads can share an output. It is
  /// a multiple of 128, and must not depend on the number of outputs, which tensor parallelism changes.
  int part_inputs = 0;

  /// Whether `matrix` is packed from its own codes and scales, rather than rounded from floats.
  bool keeps_codes_of(const StoredMatrix& matrix) const {
    return is_quantized(encoding) && encoding == matrix.encoding && !hadamard;
  }
};

/// The memory that a Device needs for `matrix` in this format, but for a little padding. Reads no values.
inline std::int64_t packed_bytes(const StoredMatrix& matrix, WeightFormat format) {
  constexpr std::int64_t kScaleAndBiasBytes = 2 * sizeof(float);
  const std::int64_t block = scale_block(format.encoding);
  if (block == 0) return matrix.rows * (value_bytes(format.encoding, matrix.cols) + kScaleAndBiasBytes);
  const std::int64_t block_bytes = info_of(format.encoding).block_bits() / 8;
  return matrix.rows * (ceil_div(matrix.cols, block) * block_bytes + kScaleAndBiasBytes);
}

/// The matrix and bias of a linear layer, in the layout of the Device that packed it.
struct Weight {
  virtual ~Weight() = default;
  int outputs = 0;
  int inputs = 0;
};

/// A SwiGLU MLP: down(silu(min(gate x, limit)) * clamp(up x, -limit, limit)). Each may have its own format.
struct Expert {
  std::unique_ptr<const Weight> gate, up, down;
  float limit = 0;  // 0 is none
};

}  // namespace cleave::inline tensor
