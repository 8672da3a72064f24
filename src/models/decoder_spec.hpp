#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "layers/compressed_attention.hpp"
#include "layers/grouped_query_attention.hpp"
#include "layers/mla.hpp"
#include "layers/residual.hpp"
#include "layers/rope.hpp"
#include "layers/router.hpp"

namespace cleave::models {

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
  std::vector<std::string> routers = {"mlp.gate"};
  std::string separate = "mlp.experts";  // then ".E." and one of the three below
  std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
  std::vector<Stacked> stacked = {{"mlp.experts.gate_up_proj", "mlp.experts.down_proj"}};
};

/// A pre-norm transformer with gated MLPs.
struct DecoderSpec {
  int vocab_size = 0;
  layers::ResidualSpec residual;
  bool tied_head = false;
  float embedding_scale = 1;
  float logit_scale = 1;
  std::variant<layers::GroupedQuerySpec, layers::MlaSpec, layers::CompressedSpec> attention;
  std::vector<layers::Rope> ropes;  // a token's angles are those of each, side by side

  std::vector<bool> sparse;  // for each layer
  std::vector<bool> hashed;  // the same: whether a table chooses the experts
  int dense_width = 0;
  bool dense_bias = false;
  int expert_width = 0;
  int shared_width = 0;
  float swiglu_limit = 0;
  RouterSpec router;
  ExpertNames expert_names;
  /// For a checkpoint that may not use the names of transformers' modules; see WeightLoader::spell.
  std::function<std::string(const checkpoint::Checkpoint&, std::string)> spell;

  int layers() const { return static_cast<int>(sparse.size()); }
  layers::GroupedQuerySpec& grouped_query() { return std::get<layers::GroupedQuerySpec>(attention); }

  /// Reads what all families spell alike. Every layer is dense so far.
  static DecoderSpec read_trunk(const checkpoint::Config& config, const DecoderDefaults& defaults);
  /// The trunk, with grouped-query attention.
  static DecoderSpec read(const checkpoint::Config& config, const DecoderDefaults& defaults);
  /// Makes every layer sparse.
  void read_experts(const checkpoint::Config& config, RouterSpec defaults);
};

/// `config.size(key, fallback)`, for the width of something that turns in pairs.
int read_even_size(const checkpoint::Config& config, const std::string& key, int fallback);
/// The same, for a count of things that are `width` wide and lie side by side in one row.
int read_count_in_row(const checkpoint::Config& config, const std::string& key, int fallback, int width);

}  // namespace cleave::models
