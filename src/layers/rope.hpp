#pragma once

#include <span>
#include <vector>

#include "checkpoint/config.hpp"
#include "tensor/device.hpp"

namespace cleave {

/// Rotary position embedding: default, linear, llama3 or YaRN.
struct Rope {
  std::vector<float> frequencies;  // head_dim / 2
  float amplitude = 1;
  int max_positions = 0;  // the config's, or more where the scaling stretches it

  /// Reads either spelling: `rope_scaling` beside `rope_theta`, or `rope_parameters`.
  static Rope read(const Config& config, int head_dim, double default_theta, int default_max_positions);

  /// A row of [cosines, sines] for each token.
  std::vector<float> angles(std::span<const SequenceSpan> sequences) const;
};

}  // namespace cleave
