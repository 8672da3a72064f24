// DeepSeek V2, V3 and V3.2. Kimi K2 is V3 at other sizes.

#include <cmath>

#include "models/deepseek.hpp"
#include "models/families.hpp"

namespace cleave::models {
namespace {

/// The first `dense_layers` layers have a dense FFN, and the others have `moe`.
struct FfnLayout {
  MoeSpec moe;
  int dense_layers = 0;
};

FfnLayout read_ffn_layout(const DecoderReader& reader, MoeSpec moe, int default_dense_layers,
                          int default_shared) {
  const Config& config = reader.config;
  const int dense_layers = read_size_or_zero(config, "first_k_dense_replace", default_dense_layers);
  if (config.number("n_shared_experts", default_shared) != 0 && !config.is_null("n_shared_experts")) {
    const int count = read_count_in_row(config, "n_shared_experts", default_shared, moe.expert_width);
    moe.shared_expert = {count * moe.expert_width, reader.dense.bias};
    moe.router.has_shared_expert = true;
  }
  return {moe, dense_layers};
}

/// `is_moe`, unless it is empty, takes the place of `ffn.dense_layers`.
DecoderSpec list_layers(const DecoderReader& reader, const layers::MlaSpec& mla, const FfnLayout& ffn,
                        const std::vector<int>& is_moe = {}) {
  DecoderSpec spec = reader.repeat({mla, ffn.moe});
  for (int layer = 0; layer < reader.layer_count; ++layer) {
    const bool is_dense = is_moe.empty() ? layer < ffn.dense_layers : is_moe[layer] == 0;
    if (is_dense) spec.layers[layer].ffn = reader.dense;
  }
  return spec;
}

void read_groups(const Config& config, RouterSpec& router) {
  router.groups = config.size("n_group", router.groups);
  router.chosen_groups = config.size("topk_group", router.chosen_groups);
  const int min_size = router.scoring == Scoring::softmax ? 1 : 2;
  if (router.experts % router.groups != 0 || router.experts / router.groups < min_size) {
    throw config.error("n_group", fmt::format("it must cut the {} experts into equal groups of {} or more",
                                              router.experts, min_size));
  }
  if (router.chosen_groups > router.groups ||
      router.experts / router.groups * router.chosen_groups < router.top_k) {
    throw config.error(
        "topk_group",
        fmt::format("it must be at most the {} groups, and they must hold the {} of num_experts_per_tok",
                    router.groups, router.top_k));
  }
}

constexpr DecoderDefaults v3_defaults(int max_positions) {
  return {.vocab_size = 129280,
          .hidden_size = 7168,
          .intermediate_size = 18432,
          .layers = 61,
          .heads = 128,
          .max_positions = max_positions};
}

FfnLayout read_v3_ffn(DecoderReader& reader, RouterSpec default_router) {
  reader.config.refuse("topk_method", R"("noaux_tc")");
  MoeSpec moe = read_deepseek_moe(reader, default_router, "sigmoid", 2048);
  read_groups(reader.config, moe.router);
  reader.spec.read_drafter = read_mtp;
  return read_ffn_layout(reader, moe, /*default_dense_layers=*/3, /*default_shared=*/1);
}

}  // namespace

layers::MlaSpec read_mla(DecoderReader& reader, const layers::MlaSpec& defaults) {
  const Config& config = reader.config;
  const DecoderDefaults& family = reader.defaults;
  layers::MlaSpec mla{
      .query_rank = config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", defaults.query_rank),
      .kv_rank = config.size("kv_lora_rank", defaults.kv_rank),
      .nope_dim = config.size("qk_nope_head_dim", defaults.nope_dim),
      .rotary_dim = defaults.rotary_dim > 0 ? config.size("qk_rope_head_dim", defaults.rotary_dim) : 0};
  if (mla.rotary_dim % 2 != 0) throw config.error("qk_rope_head_dim", "it must be even");
  mla.value_dim = config.size("v_head_dim", defaults.value_dim);
  mla.bias = config.flag("attention_bias", false);
  mla.heads = read_count_in_row(config, "num_attention_heads", family.heads,
                                mla.latent_cols() + mla.nope_dim + mla.value_dim);
  config.refuse("num_key_value_heads", std::to_string(mla.heads));
  config.ignore({"head_dim", "qk_head_dim"});  // transformers writes and ignores them

  const auto rope = layers::Rope::read(config, mla.rotary_dim, family.rope_theta, family.max_positions);
  mla.scale = static_cast<float>(rope.score_scale / std::sqrt(mla.nope_dim + mla.rotary_dim));
  reader.spec.ropes = {rope};
  return mla;
}

DecoderSpec read_indexed_layers(DecoderReader& reader, layers::MlaSpec mla, RouterSpec default_router,
                                int default_index_heads) {
  const Config& config = reader.config;
  const FfnLayout ffn = read_v3_ffn(reader, default_router);
  if (mla.query_rank == 0) throw config.error("q_lora_rank", "the indexer needs it");
  mla.indexer = read_indexer(config, default_index_heads, 2048, mla.rotary_dim);
  config.refuse("rope_interleave", "true");
  return list_layers(reader, mla, ffn,
                     read_layer_kinds(config, "mlp_layer_types", reader.layer_count, {"dense", "sparse"}));
}

DecoderSpec read_deepseek_v2(const Config& config) {
  DecoderReader reader(config, {.vocab_size = 102400});
  const layers::MlaSpec mla = read_mla(reader, kV3Mla);
  reader.dense.bias = config.flag("mlp_bias", false);
  config.refuse("norm_topk_prob", "false");  // DeepSeek's code and transformers disagree on what it does
  MoeSpec moe = read_deepseek_moe(reader, {.experts = 64, .top_k = 6, .normalize = false}, "softmax", 1407);
  if (config.text("topk_method", "greedy") == "group_limited_greedy") {
    read_groups(config, moe.router);
  } else {
    config.refuse("topk_method", R"("greedy")");
    config.ignore({"n_group", "topk_group"});
  }
  const FfnLayout ffn = read_ffn_layout(reader, moe, /*default_dense_layers=*/0, /*default_shared=*/2);
  return list_layers(reader, mla, ffn);
}

DecoderSpec read_deepseek_v3(const Config& config) {
  DecoderReader reader(config, v3_defaults(/*max_positions=*/4096));
  layers::MlaSpec mla = read_mla(reader, kV3Mla);
  const FfnLayout ffn = read_v3_ffn(reader, kV3Router);
  if (!config.flag("rope_interleave", true)) mla.rope_style = RopeStyle::neox;
  return list_layers(reader, mla, ffn);
}

DecoderSpec read_deepseek_v32(const Config& config) {
  DecoderReader reader(config, v3_defaults(/*max_positions=*/163840));
  // Only checked: both names mean the same layer.
  read_layer_kinds(config, "layer_types", reader.layer_count,
                   {"indexed_attention", "deepseek_sparse_attention"});
  return read_indexed_layers(reader, read_mla(reader, kV3Mla), kV3Router, /*default_index_heads=*/64);
}

}  // namespace cleave::models
