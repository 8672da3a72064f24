#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_granite_moe(const Config& config) {
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  DecoderReader reader(config, {});
  layers::GroupedQuerySpec attention = reader.read_gqa();
  reader.spec.embedding_scale = multiplier("embedding_multiplier");
  reader.spec.residual.update_scale = multiplier("residual_multiplier");
  reader.spec.logit_scale = 1 / multiplier("logits_scaling");
  attention.scale = multiplier("attention_multiplier");
  attention.bias = config.flag("attention_bias", false);
  reader.spec.expert_names = {
      .routers = {"block_sparse_moe.router.layer", "block_sparse_moe.router", "mlp.gate"},
      .separate = "",
      .stacked = {{"block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"},
                  {"block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.experts.down_proj"}},
  };
  return reader.repeat({attention, reader.read_moe({.experts = 8, .top_k = 2})});
}

}  // namespace cleave::models
