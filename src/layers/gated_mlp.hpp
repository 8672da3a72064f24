#pragma once

#include <string>
#include <vector>

#include "layers/weight_loader.hpp"

namespace cleave::layers {

/// A gated MLP, as the checkpoint has it. The biases may be empty.
struct StoredMlp {
  StoredMatrix gate, up, down;
  std::vector<float> gate_bias, up_bias, down_bias;

  /// From `<name>.gate_proj`, `.up_proj` and `.down_proj`.
  static StoredMlp find(const WeightLoader& loader, const std::string& name, int hidden_size, int width,
                        bool bias);
  /// One expert of two stacked tensors: [experts, gate and then up, hidden] and [experts, hidden, width].
  static StoredMlp cut_from(const StoredMatrix& gates_and_ups, const StoredMatrix& downs, int expert);

  /// One of the `dense_slices(width)` smaller MLPs that add up to this one.
  StoredMlp slice(int index) const;
  /// A tensor-parallel shard's outputs of each matrix.
  StoredMlp part(const Shard& shard) const;
  Expert pack(const WeightLoader& loader, float limit) const;
};

/// How many always-chosen experts a dense MLP is cut into. It depends on the config alone, never on the
/// ranks, because the cut changes the order of the sum.
int dense_slices(int width);

}  // namespace cleave::layers
