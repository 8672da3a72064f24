#pragma once

#include <initializer_list>
#include <string_view>

#include "models/decoder_reader.hpp"

// Helpers for the DeepSeek families.
namespace cleave::models {

/// `config.size(key, fallback)`, but 0 is allowed.
int read_size_or_zero(const Config& config, const std::string& key, int fallback);

/// Reads a list of names, one for each layer, as indices into `kinds`. Empty if there is no list.
std::vector<int> read_layer_kinds(const Config& config, const std::string& key, int layers,
                                  std::initializer_list<std::string_view> kinds);

/// `defaults` has the family's scoring, whose name is `scoring_name`.
MoeSpec read_deepseek_moe(DecoderReader& reader, RouterSpec defaults, std::string_view scoring_name,
                          int default_width);

layers::IndexerSpec read_indexer(const Config& config, int default_top_k, int rotary_dim);

/// MTP with a layer like the target's last, if the config announces any. Further MTP layers are not used.
std::optional<DrafterSpec> read_mtp(const Config& config, const DecoderSpec& target);

/// Translates a tensor name of transformers' to a V4 checkpoint's naming, which is one of three: DeepSeek's
/// own, transformers', or the blend of both that `save_pretrained` writes.
std::string spell_deepseek_v4(const checkpoint::Checkpoint& checkpoint, std::string name);

}  // namespace cleave::models
