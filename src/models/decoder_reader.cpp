#include "models/decoder_reader.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

namespace cleave::models {
namespace {

constexpr int kMaxProjectionCols = 1 << 24;
constexpr int kMaxExperts = 1 << 20;  // over all layers

}  // namespace

DecoderReader::DecoderReader(const Config& source, const DecoderDefaults& family_defaults)
    : config(source), defaults(family_defaults) {
  if (config.text("hidden_act", "silu") != "swish") config.refuse("hidden_act", R"("silu")");
  spec.vocab_size = config.size("vocab_size", defaults.vocab_size);
  spec.residual.hidden_size = config.size("hidden_size", defaults.hidden_size);
  spec.residual.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", defaults.norm_epsilon));
  spec.tied_head = config.flag("tie_word_embeddings", false);
  layer_count = config.size("num_hidden_layers", defaults.layers);
  dense.width = config.size("intermediate_size", defaults.intermediate_size);
}

layers::GroupedQuerySpec DecoderReader::read_gqa() {
  layers::GroupedQuerySpec gqa{.heads = config.size("num_attention_heads", defaults.heads)};
  const bool defaults_to_mha = defaults.kv_heads == 0 || config.is_null("num_key_value_heads");
  gqa.kv_heads = config.size("num_key_value_heads", defaults_to_mha ? gqa.heads : defaults.kv_heads);
  if (gqa.heads % gqa.kv_heads != 0)
    throw config.error("num_key_value_heads",
                       fmt::format("it must divide the {} attention heads", gqa.heads));
  gqa.head_dim = config.size(
      "head_dim", defaults.head_dim > 0 ? defaults.head_dim : spec.residual.hidden_size / gqa.heads);
  if (gqa.head_dim == 0 || gqa.head_dim % 2 != 0 || gqa.head_dim > kMaxProjectionCols / gqa.heads) {
    throw config.error("head_dim", fmt::format("{} heads of {} values cannot work; heads need an even size",
                                               gqa.heads, gqa.head_dim));
  }
  gqa.scale = static_cast<float>(1 / std::sqrt(gqa.head_dim));
  spec.ropes = {layers::Rope::read(config, gqa.head_dim, defaults.rope_theta, defaults.max_positions,
                                   defaults.rotary_share)};
  return gqa;
}

MoeSpec DecoderReader::read_moe(RouterSpec router) {
  std::string stated;
  for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) {
    if (!config.has(key)) continue;
    if (!stated.empty() && config.size(key, 0) != router.experts)
      throw config.error(key, fmt::format("its synonym {} is {}", stated, router.experts));
    stated = key;
    router.experts = config.size(key, 0);
  }
  if (router.experts > kMaxExperts / layer_count) {
    throw config.error(stated.empty() ? "num_hidden_layers" : stated,
                       fmt::format("{} layers of {} experts are more than the {} that Cleave can place",
                                   layer_count, router.experts, kMaxExperts));
  }
  router.top_k = config.size("num_experts_per_tok", router.top_k);
  if (router.top_k > router.experts)
    throw config.error("num_experts_per_tok", fmt::format("there are only {} experts", router.experts));
  spec.estimated_router_rows = router.experts;
  return {.router = router, .expert_width = dense.width};
}

DecoderSpec DecoderReader::repeat(const LayerSpec& layer) const {
  DecoderSpec model = spec;
  model.layers.assign(layer_count, layer);
  return model;
}

int read_count_in_row(const Config& config, const std::string& key, int fallback, int width) {
  const int count = config.size(key, fallback);
  if (count > kMaxProjectionCols / width)
    throw config.error(key, fmt::format("{} times {} values are more than a row can hold", count, width));
  return count;
}

int read_size_up_to(const Config& config, const std::string& key, int fallback, int limit) {
  const int size = config.size(key, fallback);
  if (size > limit) throw config.error(key, fmt::format("it must be at most {}", limit));
  return size;
}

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

std::vector<bool> read_linear_layers(const Config& config, int layers, int interval) {
  const std::vector<int> kinds = read_layer_kinds(config, "layer_types", layers,
                                                  {"linear_attention", "full_attention", "indexed_attention",
                                                   "deepseek_sparse_attention", "qwen_sparse_attention"});
  std::vector<bool> is_linear(layers);
  for (int layer = 0; layer < layers; ++layer)
    is_linear[layer] = kinds.empty() ? (layer + 1) % interval != 0 : kinds[layer] == 0;
  return is_linear;
}

void read_pooling(const Config& config, const std::string& key, int fallback, int budget,
                  layers::IndexerSpec& indexer) {
  indexer.tokens_per_key = config.size(key, fallback);
  if (kPageTokens % indexer.tokens_per_key != 0 || budget % indexer.tokens_per_key != 0) {
    throw config.error(
        key, fmt::format("it must divide both the {} tokens that the indexer keeps and a page of {}", budget,
                         kPageTokens));
  }
  indexer.top_k = budget / indexer.tokens_per_key;
}

int read_streams(const Config& config, const std::string& key, int hidden_size) {
  constexpr int kMaxResidualStreams = 16;
  return read_size_up_to(config, key, 4, std::min(kMaxResidualStreams, kMaxProjectionCols / hidden_size));
}

std::optional<DrafterSpec> read_mtp(const Config& config, const DecoderSpec& target) {
  const double announced = config.number(
      "num_nextn_predict_layers", config.number("num_mtp_layers", config.number("mtp_num_hidden_layers", 0)));
  if (announced < 1) return std::nullopt;
  config.refuse("mtp_use_dedicated_embeddings", "false");
  const auto model = std::find_if(target.layers.rbegin(), target.layers.rend(), [](const LayerSpec& layer) {
    return !std::holds_alternative<layers::DeltaSpec>(layer.attention);
  });
  if (model == target.layers.rend())
    throw config.error("layer_types", "the drafter needs at least one layer of full attention");
  LayerSpec layer = *model;
  layer.ffn = target.layers.back().ffn;
  layer.ngrams.reset();
  if (auto* mla = std::get_if<layers::MlaSpec>(&layer.attention)) mla->shares_top_k = false;
  return DrafterSpec{DrafterKind::mtp, {layer}};
}

}  // namespace cleave::models
