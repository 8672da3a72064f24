#pragma once

#include <string>
#include <vector>

#include "checkpoint/quantization_config.hpp"
#include "checkpoint/safetensors_file.hpp"

namespace cleave::checkpoint {

/// Whether the tensor's type is one that needs scales.
bool holds_codes(const TensorEntry& entry);

/// The names of the scales and zero points that go with `entry`, if it holds codes.
std::vector<std::string> names_of_scales(const TensorEntries& tensors, const TensorEntry& entry);
/// All the names that they could have.
std::vector<std::string> possible_names_of_scales(const std::string& codes);

/// The tensor of codes `name` together with its scales. `shape` is that of the values. Shapes are checked
/// now, and the scales, the offsets and the codes as they are read.
StoredMatrix quantized_tensor(const TensorEntries& tensors, const std::string& name, const Shape& shape,
                              const QuantizationConfig& config);

}  // namespace cleave::checkpoint
