#pragma once

#include <memory>
#include <span>
#include <string>

#include "checkpoint/checkpoint.hpp"
#include "layers/numerics.hpp"
#include "tensor/scratch.hpp"

namespace cleave {

/// Brings a checkpoint's tensors to a Device.
struct WeightLoader {
  const Checkpoint& checkpoint;
  Device& device;
  Numerics numerics;

  /// `<name>.weight` with its scales, unread.
  StoredMatrix matrix(const std::string& name, int outputs, int inputs) const;
  /// `<name>.bias` if the model has one, and otherwise nothing.
  std::vector<float> bias(const std::string& name, int outputs, bool present) const;
  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, WeightUse use,
                                     std::span<const float> bias = {}) const;
  /// A norm's `<name>.weight`, as one row.
  Scratch gain(const std::string& name, int size, float scale = 1) const;
};

}  // namespace cleave
