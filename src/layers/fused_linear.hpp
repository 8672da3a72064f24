#pragma once

#include <span>
#include <vector>

#include "layers/weight_loader.hpp"

namespace cleave::layers {

/// Several matrices of one input, whose outputs lie side by side. Neighbours of one encoding become one
/// weight.
class FusedLinear {
 public:
  FusedLinear() = default;
  /// `bias` is for all the outputs, or empty.
  FusedLinear(const WeightLoader& loader, std::span<const StoredMatrix> parts,
              std::span<const float> bias = {});

  /// For Device::linears. Reshapes `out`.
  std::vector<Projection> onto(Device& device, int rows, Scratch& out) const;

 private:
  std::vector<WeightPtr> weights_;
  int outputs_ = 0;
};

}  // namespace cleave::layers
