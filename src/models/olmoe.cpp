#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_olmoe(const checkpoint::Config& config) {
  DecoderSpec spec = DecoderSpec::read(config, {.vocab_size = 50304,
                                                .hidden_size = 2048,
                                                .intermediate_size = 2048,
                                                .layers = 16,
                                                .heads = 16,
                                                .max_positions = 4096,
                                                .norm_epsilon = 1e-5});
  spec.grouped_query().bias = config.flag("attention_bias", false);
  spec.grouped_query().norm = layers::QueryKeyNorm::all_heads;
  spec.grouped_query().clip = static_cast<float>(config.positive("clip_qkv", 0));
  spec.read_experts(config, {.experts = 64, .top_k = 8, .normalize = config.flag("norm_topk_prob", false)});
  return spec;
}

}  // namespace cleave::models
