#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_mixtral(const checkpoint::Config& config) {
  DecoderSpec spec = DecoderSpec::read(config, {.intermediate_size = 14336,
                                                .kv_heads = 8,
                                                .max_positions = 131072,
                                                .norm_epsilon = 1e-5,
                                                .rope_theta = 1e6});
  spec.grouped_query().window = config.size("sliding_window", 0);
  spec.read_experts(config, {.experts = 8, .top_k = 2});
  spec.expert_names = {.routers = {"block_sparse_moe.gate", "mlp.gate"},
                       .separate = "block_sparse_moe.experts",
                       .gate = "w1",
                       .up = "w3",
                       .down = "w2"};
  return spec;
}

}  // namespace cleave::models
