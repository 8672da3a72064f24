#pragma once

#include <optional>
#include <span>
#include <vector>

#include "checkpoint/config.hpp"
#include "tensor/device.hpp"

namespace cleave::layers {

struct WeightLoader;

/// Rotary position embedding (RoPE): default, linear, llama3 or YaRN.
struct Rope {
  std::vector<float> frequencies;  // one for each pair of rotary columns
  float amplitude = 1;
  float score_scale = 1;  // for DeepSeek V2 and V3, which put part of YaRN's mscale on the attention scores
  int max_positions = 0;  // the config's, or more where the scaling stretches it
  bool has_divisors = false;  // a GGUF keeps llama3's scaling as a tensor, with a divisor for each frequency

  /// Reads either spelling: `rope_scaling` beside `rope_theta`, or `rope_parameters`. A family with a
  /// `default_rotary_share` may apply RoPE to only a part of each head.
  static Rope read(const checkpoint::Config& config, int head_dim, double default_theta,
                   int default_max_positions, std::optional<double> default_rotary_share = std::nullopt);
  /// Reads one such section, and refuses its unknown keys. `original_positions`, unless 0, overrides its own.
  static Rope scaled(const checkpoint::Config& scaling, int head_dim, double theta, int max_positions,
                     int original_positions);

  /// Applies that tensor, if the config says that there is one.
  void load_divisors(const WeightLoader& loader);

  int cols() const { return 2 * static_cast<int>(frequencies.size()); }
  /// Makes `table` a row of [cosines, sines] for each position.
  void angles(Device& device, std::span<const int> positions, std::vector<float>& table) const;
};

}  // namespace cleave::layers
