#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/shard.hpp"
#include "checkpoint/checkpoint.hpp"
#include "layers/numerics.hpp"
#include "tensor/scratch.hpp"

namespace cleave::layers {

using WeightPtr = std::unique_ptr<const Weight>;

/// Brings a checkpoint's tensors to a Device. They are asked for by the names of transformers' modules.
struct WeightLoader {
  const checkpoint::Checkpoint& checkpoint;
  DeviceMemory& memory;
  Numerics numerics;
  Shard shard;
  /// Maps such a name to the checkpoint's own.
  std::function<std::string(std::string)> spell = std::identity{};
  float norm_offset = 0;  // zero-centred norms multiply by 1 + weight

  bool contains(const std::string& name) const { return checkpoint.contains(spell(name)); }
  StoredMatrix tensor(const std::string& name, const checkpoint::Shape& shape) const {
    return checkpoint.tensor(spell(name), shape);
  }
  /// `<name>.weight` with its scales, unread.
  StoredMatrix matrix(const std::string& name, int outputs, int inputs) const;
  /// `<name>.bias` if the model has one, and otherwise nothing.
  std::vector<float> bias(const std::string& name, int outputs, bool present) const;

  WeightFormat format_for(const StoredMatrix& matrix, WeightUse use) const {
    return numerics.format_for(matrix, use, memory);
  }
  WeightPtr pack(const StoredMatrix& matrix, WeightUse use, std::span<const float> bias = {}) const;
  WeightPtr linear(const std::string& name, int outputs, int inputs, bool has_bias = false) const;
  /// Only the `own` outputs, which are those of a tensor-parallel shard's heads.
  WeightPtr linear(Run own, const std::string& name, int outputs, int inputs) const;

  Scratch upload(std::span<const float> values, int rows = 1) const;
  /// A small tensor, in float32.
  Scratch floats(const std::string& name, const checkpoint::Shape& shape) const;
  /// A norm's `<name>.weight`, as one row.
  Scratch norm_weight(const std::string& name, int size, float scale = 1) const;
};

}  // namespace cleave::layers
