#pragma once

#include <string>

#include "checkpoint/config.hpp"
#include "models/decoder_spec.hpp"

namespace cleave::models {

/// What a family's config means where it is silent: transformers' defaults.
struct DecoderDefaults {
  int vocab_size = 32000;
  int hidden_size = 4096;
  int intermediate_size = 11008;
  int layers = 32;
  int heads = 32;
  int kv_heads = 0;  // 0 is as many as heads
  int max_positions = 2048;
  double norm_epsilon = 1e-6;
  double rope_theta = 1e4;
};

/// Reads the keys that families spell alike. A family adds its own options, and then lists its layers.
struct DecoderReader {
  DecoderReader(const Config& source, const DecoderDefaults& family_defaults);

  /// Also reads the model's RoPE, which spans a whole head.
  layers::GroupedQuerySpec read_gqa();
  MoeSpec read_moe(RouterSpec router);
  /// The model with `layer` at every depth. A family whose layers differ then changes some.
  DecoderSpec repeat(const LayerSpec& layer) const;

  const Config& config;
  DecoderDefaults defaults;
  DecoderSpec spec;  // without its layers
  int layer_count = 0;
  DenseSpec dense;
};

/// `config.size(key, fallback)`, for a count of things that are `width` wide and lie side by side in one row.
int read_count_in_row(const Config& config, const std::string& key, int fallback, int width);

}  // namespace cleave::models
