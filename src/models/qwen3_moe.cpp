#include <algorithm>

#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_qwen3_moe(const checkpoint::Config& config) {
  DecoderSpec spec = DecoderSpec::read(config, {.vocab_size = 151936,
                                                .hidden_size = 2048,
                                                .intermediate_size = 6144,
                                                .layers = 24,
                                                .kv_heads = 4,
                                                .max_positions = 32768});
  spec.grouped_query().bias = config.flag("attention_bias", false);
  spec.grouped_query().norm = layers::QueryKeyNorm::each_head;
  const bool has_window = !config.is_null("sliding_window");
  if (config.flag("use_sliding_window", false) && has_window)
    spec.grouped_query().window = config.size("sliding_window", 4096);

  spec.read_experts(config, {.experts = 128, .top_k = 8, .normalize = config.flag("norm_topk_prob", false)});
  spec.expert_width = config.size("moe_intermediate_size", 768);
  const int sparse_step = config.size("decoder_sparse_step", 1);
  const std::vector<int> dense_layers = config.integers("mlp_only_layers");
  for (int layer = 0; layer < std::ssize(spec.sparse); ++layer) {
    spec.sparse[layer] = (layer + 1) % sparse_step == 0 && std::ranges::count(dense_layers, layer) == 0;
  }
  return spec;
}

}  // namespace cleave::models
