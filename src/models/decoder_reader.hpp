#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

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
  int head_dim = 0;                    // 0 is an equal share of the hidden size
  std::optional<double> rotary_share;  // of a head, if the family has `partial_rotary_factor`
};

/// Reads the keys that families spell alike. A family adds its own options, and then lists its layers.
struct DecoderReader {
  DecoderReader(const Config& source, const DecoderDefaults& family_defaults);

  /// Also reads the model's RoPE.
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
int read_size_up_to(const Config& config, const std::string& key, int fallback, int limit);
/// `config.size(key, fallback)`, but 0 is allowed.
int read_size_or_zero(const Config& config, const std::string& key, int fallback);
/// Reads a list of names, one for each layer, as indices into `kinds`. Empty if there is no list.
std::vector<int> read_layer_kinds(const Config& config, const std::string& key, int layers,
                                  std::initializer_list<std::string_view> kinds);
/// For a hybrid model, whether each layer has linear attention. Without a list, every `interval`th has not.
std::vector<bool> read_linear_layers(const Config& config, int layers, int interval);
/// Gives an indexer one key for each pool of tokens. `budget` counts tokens.
void read_pooling(const Config& config, const std::string& key, int fallback, int budget,
                  layers::IndexerSpec& indexer);
/// The number of residual streams.
int read_streams(const Config& config, const std::string& key, int hidden_size);
/// MTP with a layer like the target's last that has a KV cache, if the config announces any. Further MTP
/// layers are not used.
std::optional<DrafterSpec> read_mtp(const Config& config, const DecoderSpec& target);

}  // namespace cleave::models
