#pragma once

#include <string>
#include <vector>

#include "layers/grouped_query_attention.hpp"
#include "layers/rope.hpp"
#include "layers/router.hpp"

namespace cleave {

/// What a family's config means where it is silent: transformers' defaults.
struct DecoderDefaults {
  int vocab_size = 32000;
  int hidden_size = 4096;
  int intermediate_size = 11008;
  int layers = 32;
  int heads = 32;
  int kv_heads = 0;  // 0 is as many as heads
  int max_positions = 2048;
  double norm_epsilon = 1e-6;
  double rope_theta = 1e4;
};

/// Where a layer's sparse FFN is, under `model.layers.N.`. A checkpoint has its experts either one by one
/// or stacked in two tensors; the first spelling that it contains is used.
struct ExpertNames {
  struct Stacked {
    std::string gates_and_ups, downs;
  };
  std::vector<std::string> routers = {"mlp.gate.weight"};
  std::string separate = "mlp.experts";  // then ".E." and one of the three below
  std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
  std::vector<Stacked> stacked = {{"mlp.experts.gate_up_proj", "mlp.experts.down_proj"}};
};

/// A pre-norm transformer with grouped-query attention and gated MLPs.
struct DecoderSpec {
  int vocab_size = 0;
  int hidden_size = 0;
  float norm_epsilon = 0;
  bool tied_head = false;
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;
  AttentionSpec attention;
  Rope rope;

  std::vector<bool> sparse;  // for each layer
  int dense_width = 0;
  bool dense_bias = false;
  int expert_width = 0;
  RouterSpec router;
  ExpertNames expert_names;

  /// Reads what all families spell alike. Every layer is dense so far.
  static DecoderSpec read(const Config& config, const DecoderDefaults& defaults);
  /// Makes every layer sparse.
  void read_experts(const Config& config, RouterSpec defaults);
};

}  // namespace cleave
