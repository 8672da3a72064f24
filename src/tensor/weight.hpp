#pragma once

#include <cstdint>
#include <memory>

#include "tensor/stored_matrix.hpp"

namespace cleave::inline tensor {

struct WeightFormat {
  DType storage = DType::float32;
  /// Multiply in float32. Otherwise a Device may round the other operand to a type that suits the weight's.
  bool exact = true;
  /// Let the Device turn the weight and its operand by one rotation before they are quantised. That leaves
  /// the product as it was, but spreads an outlier over its neighbours instead of drowning them.
  bool hadamard = false;
};

/// The memory that a Device needs for `matrix` in this format, but for a little padding. Reads no values.
std::int64_t packed_bytes(const StoredMatrix& matrix, WeightFormat format);

/// A linear map, in the layout of the Device that packed it.
struct Weight {
  virtual ~Weight() = default;
  int outputs = 0;
  int inputs = 0;
};

/// down(silu(min(gate x, limit)) * clamp(up x, -limit, limit)). `gate` and `up` have one format.
struct Expert {
  std::unique_ptr<const Weight> gate, up, down;
  float limit = 0;  // 0 is none
};

}  // namespace cleave::inline tensor
