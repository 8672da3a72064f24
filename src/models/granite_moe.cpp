#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_granite_moe(const checkpoint::Config& config) {
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  DecoderSpec spec = DecoderSpec::read(config, {});
  spec.embedding_scale = multiplier("embedding_multiplier");
  spec.residual.update_scale = multiplier("residual_multiplier");
  spec.logit_scale = 1 / multiplier("logits_scaling");
  spec.grouped_query().scale = multiplier("attention_multiplier");
  spec.grouped_query().bias = config.flag("attention_bias", false);
  spec.read_experts(config, {.experts = 8, .top_k = 2});
  spec.expert_names = {
      .routers = {"block_sparse_moe.router.layer", "block_sparse_moe.router"},
      .separate = "",
      .stacked = {{"block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"},
                  {"block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.experts.down_proj"}},
  };
  return spec;
}

}  // namespace cleave::models
