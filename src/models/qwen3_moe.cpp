#include <algorithm>

#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_qwen3_moe(const Config& config) {
  DecoderReader reader(config, {.vocab_size = 151936,
                                .hidden_size = 2048,
                                .intermediate_size = 6144,
                                .layers = 24,
                                .kv_heads = 4,
                                .max_positions = 32768});
  layers::GroupedQuerySpec attention = reader.read_gqa();
  attention.bias = config.flag("attention_bias", false);
  attention.norm = layers::QueryKeyNorm::each_head;
  config.refuse("use_qk_norm", "true");
  const bool has_window = !config.is_null("sliding_window");
  if (config.flag("use_sliding_window", false) && has_window)
    attention.window = config.size("sliding_window", 4096);

  MoeSpec moe =
      reader.read_moe({.experts = 128, .top_k = 8, .normalize = config.flag("norm_topk_prob", false)});
  moe.expert_width = config.size("moe_intermediate_size", 768);
  const int sparse_step = config.size("decoder_sparse_step", 1);
  const std::vector<int> dense_layers = config.integers("mlp_only_layers");
  DecoderSpec spec = reader.repeat({attention, moe});
  for (int layer = 0; layer < reader.layer_count; ++layer) {
    if ((layer + 1) % sparse_step != 0 || std::ranges::count(dense_layers, layer) > 0)
      spec.layers[layer].ffn = reader.dense;
  }
  return spec;
}

}  // namespace cleave::models
