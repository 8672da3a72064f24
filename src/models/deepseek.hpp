#pragma once

#include <initializer_list>

#include "models/decoder_spec.hpp"

// What DeepSeek's configs have in common.
namespace cleave::models {

/// `config.size(key, fallback)`, for what there may be none of.
int read_size_or_zero(const checkpoint::Config& config, const std::string& key, int fallback);

/// For each of `layers` layers, the index of its entry of the list `key` among `kinds`. Empty if there is no
/// list.
std::vector<int> read_layer_kinds(const checkpoint::Config& config, const std::string& key, int layers,
                                  std::initializer_list<std::string_view> kinds);

/// `defaults` has the family's scoring, whose name is `scoring_name`.
void read_deepseek_experts(const checkpoint::Config& config, DecoderSpec& spec, RouterSpec defaults,
                           std::string_view scoring_name, int default_width);

layers::IndexerSpec read_indexer(const checkpoint::Config& config, int default_top_k, int rotary_dim);

}  // namespace cleave::models
