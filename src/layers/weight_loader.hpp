#pragma once

#include <memory>
#include <span>
#include <string>

#include "checkpoint/checkpoint.hpp"
#include "tensor/scratch.hpp"

namespace cleave {

/// The options that decide the bits of the output.
struct Numerics {
  DType dtype = DType::bfloat16;  // of the KV cache and of rows on the wire
  bool int8_weights = false;
  bool int8_wire = false;  // for rows on their way to the experts

  WeightFormat format_for(DType stored) const {
    const DType storage = int8_weights ? DType::int8 : stored;
    return {storage, dtype == DType::float32 || (storage != DType::int8 && storage != dtype), int8_weights};
  }
};

/// Brings a checkpoint's tensors to a Device.
struct WeightLoader {
  const Checkpoint& checkpoint;
  Device& device;
  Numerics numerics;

  /// `<name>.weight`, unread.
  StoredMatrix matrix(const std::string& name, int outputs, int inputs) const;
  /// `<name>.bias` if the model has one, and otherwise nothing.
  std::vector<float> bias(const std::string& name, int outputs, bool present) const;
  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias = {}) const;
  /// A norm's `<name>.weight`, as one row.
  Scratch gain(const std::string& name, int size, float scale = 1) const;
};

}  // namespace cleave
