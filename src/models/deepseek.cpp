#include "models/deepseek.hpp"

#include <fmt/format.h>

namespace cleave::models {

MoeSpec read_deepseek_moe(DecoderReader& reader, RouterSpec defaults, std::string_view scoring_name,
                          int default_width) {
  const Config& config = reader.config;
  config.refuse("scoring_func", fmt::format(R"("{}")", scoring_name));
  config.refuse("moe_layer_freq", "1");
  MoeSpec moe = reader.read_moe(defaults);
  moe.router.normalize = config.flag("norm_topk_prob", defaults.normalize);
  moe.router.scale = static_cast<float>(config.positive("routed_scaling_factor", defaults.scale));
  moe.expert_width = config.size("moe_intermediate_size", default_width);
  return moe;
}

layers::IndexerSpec read_indexer(const Config& config, int default_heads, int default_top_k, int rotary_dim) {
  const int head_dim = config.size("index_head_dim", 128);
  if (head_dim < rotary_dim) {
    throw config.error("index_head_dim", fmt::format("{} values of each head are rotary", rotary_dim));
  }
  return {read_count_in_row(config, "index_n_heads", default_heads, head_dim), head_dim,
          config.size("index_topk", default_top_k)};
}

void read_mhc(const Config& config, layers::ResidualSpec& residual) {
  residual.kind = layers::ResidualKind::mhc;
  residual.streams = read_streams(config, "hc_mult", residual.hidden_size);
  residual.sinkhorn_iterations = config.size("hc_sinkhorn_iters", 20);
  residual.hc_epsilon = static_cast<float>(config.positive("hc_eps", 1e-6));
}

}  // namespace cleave::models
