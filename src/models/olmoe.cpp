#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_olmoe(const Config& config) {
  DecoderReader reader(config, {.vocab_size = 50304,
                                .hidden_size = 2048,
                                .intermediate_size = 2048,
                                .layers = 16,
                                .heads = 16,
                                .max_positions = 4096,
                                .norm_epsilon = 1e-5});
  layers::GroupedQuerySpec attention = reader.read_gqa();
  attention.bias = config.flag("attention_bias", false);
  attention.norm = layers::QueryKeyNorm::all_heads;
  attention.clip = static_cast<float>(config.positive("clip_qkv", 0));
  const bool normalize = config.flag("norm_topk_prob", false);
  return reader.repeat({attention, reader.read_moe({.experts = 64, .top_k = 8, .normalize = normalize})});
}

}  // namespace cleave::models
