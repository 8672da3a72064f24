// DeepSeek V2, V3 and V3.2.

#include <cmath>

#include "models/deepseek.hpp"
#include "models/families.hpp"

namespace cleave::models {
namespace {

DecoderSpec read_latent_decoder(const checkpoint::Config& config, const DecoderDefaults& defaults) {
  DecoderSpec spec = DecoderSpec::read_trunk(config, defaults);
  layers::MlaSpec attention{
      .query_rank = config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", 1536),
      .kv_rank = config.size("kv_lora_rank", 512),
      .plain_dim = config.size("qk_nope_head_dim", 128),
      .rotary_dim = read_even_size(config, "qk_rope_head_dim", 64),
      .value_dim = config.size("v_head_dim", 128),
      .bias = config.flag("attention_bias", false),
  };
  attention.heads = read_count_in_row(config, "num_attention_heads", defaults.heads,
                                      attention.latent_cols() + attention.plain_dim + attention.value_dim);
  config.refuse("num_key_value_heads", std::to_string(attention.heads));
  for (const char* derived : {"head_dim", "qk_head_dim"})
    config.has(derived);  // transformers writes and ignores them

  spec.ropes = {
      layers::Rope::read(config, attention.rotary_dim, defaults.rope_theta, defaults.max_positions)};
  attention.scale = static_cast<float>(spec.ropes.front().score_scale /
                                       std::sqrt(attention.plain_dim + attention.rotary_dim));
  spec.attention = attention;
  return spec;
}

void read_layout_of_experts(const checkpoint::Config& config, DecoderSpec& spec, int default_dense_layers,
                            int default_shared) {
  const int dense_layers = read_size_or_zero(config, "first_k_dense_replace", default_dense_layers);
  for (int layer = 0; layer < spec.layers(); ++layer) spec.sparse[layer] = layer >= dense_layers;
  if (config.number("n_shared_experts", default_shared) != 0 && !config.is_null("n_shared_experts")) {
    spec.shared_width =
        spec.expert_width * read_count_in_row(config, "n_shared_experts", default_shared, spec.expert_width);
    spec.router.has_shared_expert = true;
  }
}

void read_groups(const checkpoint::Config& config, RouterSpec& router) {
  router.groups = config.size("n_group", router.groups);
  router.chosen_groups = config.size("topk_group", router.chosen_groups);
  const int least_size = router.scoring == Scoring::softmax ? 1 : 2;
  if (router.experts % router.groups != 0 || router.experts / router.groups < least_size) {
    throw config.error("n_group", fmt::format("it must cut the {} experts into equal groups of {} or more",
                                              router.experts, least_size));
  }
  if (router.chosen_groups > router.groups ||
      router.experts / router.groups * router.chosen_groups < router.top_k) {
    throw config.error(
        "topk_group",
        fmt::format("it must be at most the {} groups, and they must hold the {} of num_experts_per_tok",
                    router.groups, router.top_k));
  }
}

DecoderSpec read_third_generation(const checkpoint::Config& config, int default_max_positions) {
  DecoderSpec spec = read_latent_decoder(config, {.vocab_size = 129280,
                                                  .hidden_size = 7168,
                                                  .intermediate_size = 18432,
                                                  .layers = 61,
                                                  .heads = 128,
                                                  .max_positions = default_max_positions});
  config.refuse("topk_method", R"("noaux_tc")");
  read_deepseek_experts(config, spec,
                        {.experts = 256,
                         .top_k = 8,
                         .scale = 2.5,
                         .scoring = Scoring::sigmoid,
                         .groups = 8,
                         .chosen_groups = 4},
                        "sigmoid", 2048);
  read_groups(config, spec.router);
  read_layout_of_experts(config, spec, /*default_dense_layers=*/3, /*default_shared=*/1);
  return spec;
}

}  // namespace

DecoderSpec read_deepseek_v2(const checkpoint::Config& config) {
  DecoderSpec spec = read_latent_decoder(config, {.vocab_size = 102400});
  spec.dense_bias = config.flag("mlp_bias", false);
  config.refuse("norm_topk_prob", "false");  // DeepSeek's code and transformers disagree on what it does
  read_deepseek_experts(config, spec, {.experts = 64, .top_k = 6, .normalize = false}, "softmax", 1407);
  if (config.text("topk_method", "greedy") == "group_limited_greedy") {
    read_groups(config, spec.router);
  } else {
    config.refuse("topk_method", R"("greedy")");
    for (const char* unused : {"n_group", "topk_group"}) config.has(unused);
  }
  read_layout_of_experts(config, spec, /*default_dense_layers=*/0, /*default_shared=*/2);
  return spec;
}

DecoderSpec read_deepseek_v3(const checkpoint::Config& config) {
  DecoderSpec spec = read_third_generation(config, 4096);
  if (!config.flag("rope_interleave", true))
    std::get<layers::MlaSpec>(spec.attention).rope_style = RopeStyle::halves;
  return spec;
}

DecoderSpec read_deepseek_v32(const checkpoint::Config& config) {
  DecoderSpec spec = read_third_generation(config, 163840);
  auto& attention = std::get<layers::MlaSpec>(spec.attention);
  if (attention.query_rank == 0) throw config.error("q_lora_rank", "the indexer needs it");
  attention.indexer = read_indexer(config, 2048, attention.rotary_dim);
  config.refuse("rope_interleave", "true");
  read_layer_kinds(config, "layer_types", spec.layers(), {"indexed_attention", "deepseek_sparse_attention"});
  const std::vector<int> kinds =
      read_layer_kinds(config, "mlp_layer_types", spec.layers(), {"dense", "sparse"});
  if (!kinds.empty()) spec.sparse.assign(kinds.begin(), kinds.end());
  return spec;
}

}  // namespace cleave::models
