#include "models/deepseek.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace cleave::models {

int read_size_or_zero(const Config& config, const std::string& key, int fallback) {
  return config.number(key, fallback) == 0 ? 0 : config.size(key, fallback);
}

std::vector<int> read_layer_kinds(const Config& config, const std::string& key, int layers,
                                  std::initializer_list<std::string_view> kinds) {
  if (!config.has(key)) return {};
  std::vector<int> indices;
  for (const std::string& name : config.texts(key)) {
    const auto* kind = std::ranges::find(kinds, name);
    if (kind == kinds.end())
      throw config.error(key, fmt::format("its entries must be among {}", fmt::join(kinds, ", ")));
    indices.push_back(static_cast<int>(kind - kinds.begin()));
  }
  if (std::ssize(indices) < layers) throw config.error(key, fmt::format("there are {} layers", layers));
  indices.resize(layers);
  return indices;
}

MoeSpec read_deepseek_moe(DecoderReader& reader, RouterSpec defaults, std::string_view scoring_name,
                          int default_width) {
  const Config& config = reader.config;
  config.refuse("scoring_func", fmt::format(R"("{}")", scoring_name));
  config.refuse("moe_layer_freq", "1");
  MoeSpec moe = reader.read_moe(defaults);
  moe.router.normalize = config.flag("norm_topk_prob", defaults.normalize);
  moe.router.scale = static_cast<float>(config.positive("routed_scaling_factor", defaults.scale));
  moe.expert_width = config.size("moe_intermediate_size", default_width);
  return moe;
}

layers::IndexerSpec read_indexer(const Config& config, int default_top_k, int rotary_dim) {
  const int head_dim = config.size("index_head_dim", 128);
  if (head_dim < rotary_dim) {
    throw config.error("index_head_dim", fmt::format("{} values of each head are rotary", rotary_dim));
  }
  return {read_count_in_row(config, "index_n_heads", 64, head_dim), head_dim,
          config.size("index_topk", default_top_k)};
}

std::optional<DrafterSpec> read_mtp(const Config& config, const DecoderSpec& target) {
  if (config.number("num_nextn_predict_layers", config.number("num_mtp_layers", 0)) < 1) return std::nullopt;
  return DrafterSpec{DrafterKind::mtp, {target.layers.back()}};
}

}  // namespace cleave::models
