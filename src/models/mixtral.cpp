#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_mixtral(const Config& config) {
  DecoderReader reader(config, {.intermediate_size = 14336,
                                .kv_heads = 8,
                                .max_positions = 131072,
                                .norm_epsilon = 1e-5,
                                .rope_theta = 1e6});
  layers::GroupedQuerySpec attention = reader.read_gqa();
  attention.window = config.size("sliding_window", 0);
  reader.spec.expert_names = {.routers = {"block_sparse_moe.gate", "mlp.gate"},
                              .separate = "block_sparse_moe.experts",
                              .gate = "w1",
                              .up = "w3",
                              .down = "w2"};
  return reader.repeat({attention, reader.read_moe({.experts = 8, .top_k = 2})});
}

}  // namespace cleave::models
