#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/hub/cached_repo.hpp"

/// Which of a repository's files make up a model.
namespace cleave::hub {

constexpr const char* kConfigFile = "config.json";
/// Optional files, downloaded if the repository has them. Every file that Cleave reads from a model's folder
/// must be listed, or a model would behave differently by repo id than as a local folder.
inline constexpr std::array kQuantizationFiles = {"quant_model_description.json", "hf_quant_config.json"};
inline constexpr std::array kTextFiles = {"generation_config.json",
                                          "tokenizer.json",
                                          "tiktoken.model",
                                          "tokenizer_config.json",
                                          "special_tokens_map.json",
                                          "chat_template.jinja",
                                          "chat_template.json",
                                          "additional_chat_templates/tool_use.jinja",
                                          "encoding/encoding_dsv32.py",
                                          "encoding/encoding_dsv4.py"};

/// The weights are one file, or else the shards that an index names.
struct WeightLayout {
  const char* single_file;
  const char* shard_index;
};

/// transformers' layout, and ModelSlim's. The first that a repository has is used.
inline constexpr std::array kWeightLayouts = {
    WeightLayout{"model.safetensors", "model.safetensors.index.json"},
    WeightLayout{"quant_model_weights.safetensors", "quant_model_weights.safetensors.index.json"}};

/// The files that a shard index names, each once. None of them leads out of the index's folder.
std::vector<std::string> shard_names(const std::filesystem::path& index);

/// The required files that a cached snapshot lacks.
std::vector<std::string> missing_files(const CachedRepo& cached, const std::string& commit, bool need_weights,
                                       bool defers_shards = false);

}  // namespace cleave::hub
