// DeepSeek-V4. Its config has three spellings: DeepSeek's, transformers' and sgl-npu's.

#include <algorithm>
#include <array>
#include <cmath>

#include "models/deepseek.hpp"
#include "models/families.hpp"

namespace cleave::models {
namespace {

constexpr std::array kRatios = {0, layers::CompressedSpec::kIndexedRatio,
                                layers::CompressedSpec::kHeavyRatio};

std::vector<int> read_ratios(const Config& config, int layers) {
  const Config rates = config.section("compress_rates");
  rates.refuse("compressed_sparse_attention", "4");
  rates.refuse("heavily_compressed_attention", "128");
  config.refuse("compress_rate_csa", "4");
  config.refuse("compress_rate_hca", "128");

  const std::vector<int> kinds =
      read_layer_kinds(config, "layer_types", layers,
                       {"sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"});
  std::vector<int> ratios = config.integers("compress_ratios");
  if (kinds.empty() && std::ssize(ratios) < layers) {
    throw config.error("compress_ratios",
                       fmt::format("it must have an entry for each of the {} layers", layers));
  }
  ratios.resize(layers);  // any further entries are the drafter's
  std::ranges::transform(kinds, ratios.begin(), [](int kind) { return kRatios.at(kind); });
  for (int& ratio : ratios) {
    if (ratio == 1) ratio = 0;
    if (std::ranges::count(kRatios, ratio) == 0)
      throw config.error("compress_ratios", "a ratio must be 0, 1, 4 or 128");
  }
  return ratios;
}

int read_rotary_dim(const Config& config, int head_dim) {
  const bool is_fraction = config.has("partial_rotary_factor") && !config.has("qk_rope_head_dim");
  const double dim = is_fraction ? std::round(head_dim * config.positive("partial_rotary_factor"))
                                 : config.size("qk_rope_head_dim", head_dim / 8);
  if (dim < 2 || dim > head_dim || static_cast<int>(dim) % 2 != 0) {
    throw config.error(is_fraction ? "partial_rotary_factor" : "qk_rope_head_dim",
                       fmt::format("an even number of a head's {} values must be rotary", head_dim));
  }
  return static_cast<int>(dim);
}

/// The RoPE of the layers with only a sliding window, and then that of the layers with compressed KV.
std::vector<layers::Rope> read_ropes(const Config& config, int rotary_dim) {
  const int max_positions = config.size("max_position_embeddings", 1 << 20);
  const auto read = [&](const Config& scaling, const char* theta_key, double default_theta,
                        bool has_own_theta) {
    const double outer_theta = config.positive(theta_key, default_theta);
    const double inner_theta = scaling.positive("rope_theta", outer_theta);
    scaling.ignore({"partial_rotary_factor"});  // a copy of the config's own
    layers::Rope rope = layers::Rope::scaled(scaling, rotary_dim, has_own_theta ? inner_theta : outer_theta,
                                             max_positions, 0);
    rope.amplitude = static_cast<float>(scaling.positive("attention_factor", 1));  // V4's YaRN has no mscale
    return rope;
  };
  const Config parameters = config.section("rope_parameters");
  const bool is_nested = parameters.has("compress");
  const Config old_scaling = config.section("rope_scaling");
  const layers::Rope plain = read(parameters.section("main"), "rope_theta", 1e4, is_nested);
  const Config scaling = is_nested                           ? parameters.section("compress")
                         : old_scaling.unread_keys().empty() ? parameters
                                                             : old_scaling;
  return {plain, read(scaling, "compress_rope_theta", 16e4, is_nested)};
}

/// All but the ratio, which differs by layer, and the indexer.
layers::CompressedSpec read_attention(const Config& config) {
  layers::CompressedSpec attention{.head_dim = config.size("head_dim", 512),
                                   .query_rank = config.size("q_lora_rank", 1024),
                                   .output_rank = config.size("o_lora_rank", 1024)};
  config.refuse("num_key_value_heads", "1");
  attention.heads = read_count_in_row(config, "num_attention_heads", 64, attention.head_dim);
  attention.output_groups = read_count_in_row(config, "o_groups", 8, attention.output_rank);
  if (attention.heads * attention.head_dim % attention.output_groups != 0)
    throw config.error("o_groups", fmt::format("it must divide the {} heads", attention.heads));
  attention.window = config.size("sliding_window_size", config.size("sliding_window", 128));
  return attention;
}

MoeSpec read_v4_moe(DecoderReader& reader) {
  constexpr RouterSpec kRouter{
      .experts = 256, .top_k = 6, .scale = 1.5, .scoring = Scoring::sqrt_softplus, .has_shared_expert = true};
  const Config& config = reader.config;
  config.refuse("topk_method", R"("noaux_tc")");
  config.refuse("n_shared_experts", "1");
  config.refuse("norm_topk_prob", "true");  // transformers ignores it
  MoeSpec moe = read_deepseek_moe(reader, kRouter, "sqrtsoftplus", reader.dense.width);
  config.refuse("n_activated_experts", std::to_string(moe.router.top_k));  // sgl-npu repeats it
  moe.shared_expert.width = moe.expert_width;
  return moe;
}

DrafterSpec read_dspark(const Config& config, const DecoderSpec& target) {
  constexpr int kUsualStages = 3;
  const int stages = static_cast<int>(config.integers("compress_ratios").size()) - target.target_layers();
  DrafterSpec dspark{.kind = DrafterKind::dspark,
                     .layers = std::vector(stages > 0 ? stages : kUsualStages, target.layers.back()),
                     .tapped_layers = config.integers("dspark_target_layer_ids"),
                     .block_tokens = config.size("dspark_block_size", 0),
                     .noise_token = read_size_or_zero(config, "dspark_noise_token_id", 0),
                     .markov_rank = config.size("dspark_markov_rank", 256)};
  const std::vector<int>& taps = dspark.tapped_layers;
  if (taps.empty() || taps.front() < 0 || taps.back() >= target.target_layers() ||
      std::ranges::adjacent_find(taps, std::greater_equal{}) != taps.end()) {
    throw config.error("dspark_target_layer_ids",
                       fmt::format("it must list some of the {} layers, in order", target.target_layers()));
  }
  if (dspark.block_tokens > SpeculationOptions::kMaxChosenTokens) {
    throw config.error("dspark_block_size",
                       fmt::format("it must be at most {}", SpeculationOptions::kMaxChosenTokens));
  }
  if (dspark.noise_token >= target.vocab_size)
    throw config.error("dspark_noise_token_id", fmt::format("there are {} tokens", target.vocab_size));
  return dspark;
}

/// The config of a release with DSpark still announces MTP. The layers of both have only a sliding window.
std::optional<DrafterSpec> read_v4_drafter(const Config& config, const DecoderSpec& target) {
  std::optional<DrafterSpec> drafter =
      config.number("dspark_block_size", 0) > 0 ? read_dspark(config, target) : read_mtp(config, target);
  if (!drafter) return drafter;
  drafter->layer_prefix = "model.mtp.";
  for (LayerSpec& layer : drafter->layers) {
    auto& attention = std::get<layers::CompressedSpec>(layer.attention);
    attention.ratio = 0;
    attention.is_bidirectional = drafter->kind == DrafterKind::dspark;
    drafter->window = attention.window;
    std::get<MoeSpec>(layer.ffn).routes_by_token = false;
    layer.rope = 0;
  }
  return drafter;
}

}  // namespace

DecoderSpec read_deepseek_v4(const Config& config) {
  DecoderReader reader(config, {.vocab_size = 129280, .intermediate_size = 2048, .layers = 43});
  DecoderSpec& spec = reader.spec;
  spec.spell = spell_deepseek_v4;
  spec.read_drafter = read_v4_drafter;
  read_mhc(config, spec.residual);
  layers::CompressedSpec attention = read_attention(config);
  const std::vector<int> ratios = read_ratios(config, reader.layer_count);
  const int rotary_dim = read_rotary_dim(config, attention.head_dim);
  attention.indexer = read_indexer(config, 64, 512, rotary_dim);
  attention.indexer.tokens_per_key = layers::CompressedSpec::kIndexedRatio;
  attention.indexer.rope_style = RopeStyle::interleaved;
  spec.ropes = read_ropes(config, rotary_dim);

  MoeSpec moe = read_v4_moe(reader);
  spec.swiglu_limit = static_cast<float>(config.positive("swiglu_limit", 10));
  const int hash_layers = read_size_or_zero(config, "num_hash_layers", 3);
  const std::vector<int> is_hashed =
      read_layer_kinds(config, "mlp_layer_types", reader.layer_count, {"moe", "hash_moe"});
  for (int layer = 0; layer < reader.layer_count; ++layer) {
    attention.ratio = ratios[layer];
    moe.routes_by_token = is_hashed.empty() ? layer < hash_layers : is_hashed[layer] == 1;
    spec.layers.push_back({attention, moe, /*rope=*/attention.ratio == 0 ? 0 : 1});
  }
  return spec;
}

}  // namespace cleave::models
