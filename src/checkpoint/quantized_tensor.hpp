#pragma once

#include "checkpoint/quantization_config.hpp"
#include "checkpoint/weight_parts.hpp"

namespace cleave::checkpoint {

/// A weight in any of the quantised layouts of safetensors files. `shape` is that of its values. Types and
/// shapes are checked now, and the numbers as they are read.
StoredMatrix quantized_tensor(const WeightParts& parts, const Shape& shape, const QuantizationConfig& config);

}  // namespace cleave::checkpoint
