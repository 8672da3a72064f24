#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/drafts.hpp"
#include "layers/compressed_attention.hpp"
#include "layers/delta_attention.hpp"
#include "layers/grouped_query_attention.hpp"
#include "layers/mla.hpp"
#include "layers/ngram_table.hpp"
#include "layers/residual.hpp"
#include "layers/rope.hpp"
#include "tensor/routing.hpp"

namespace cleave::models {

using checkpoint::Config;

/// One layer's attention. Each kind has `heads`, `shape(hidden_size, shard)` and `load(loader, site)`, and
/// the rest of the engine needs nothing else of it.
using AttentionSpec =
    std::variant<layers::GroupedQuerySpec, layers::MlaSpec, layers::CompressedSpec, layers::DeltaSpec>;

struct DenseSpec {
  int width = 0;
  bool bias = false;
};

struct MoeSpec {
  RouterSpec router;
  bool routes_by_token = false;  // hash routing: a table of token ids chooses the experts
  int expert_width = 0;
  DenseSpec shared_expert;  // of width 0 if there is none
};

struct LayerSpec {
  AttentionSpec attention;
  std::variant<DenseSpec, MoeSpec> ffn;
  int rope = 0;  // an index into DecoderSpec::ropes
  std::string attention_name = "self_attn.";
  std::optional<layers::NgramSpec> ngrams;  // added to the residual streams before the layer

  /// Null for a dense layer.
  const MoeSpec* moe() const { return std::get_if<MoeSpec>(&ffn); }
};

/// A checkpoint's own drafter. It shares the target's embedding and head.
struct DrafterSpec {
  DrafterKind kind = DrafterKind::mtp;
  std::vector<LayerSpec> layers;
  /// Starts the names of its layers, before their number. If it is empty, they follow the target's.
  std::string layer_prefix;
  int window = 0;                   // it attends to so many of the latest tokens; 0 is all
  bool has_plain_residual = false;  // even if the target has hyper-connections

  // DSpark's.
  std::vector<int> tapped_layers;  // the target's, whose outputs it reads
  int block_tokens = 0;            // that one pass drafts
  TokenId noise_token = 0;         // stands for each of them but the first
  int markov_rank = 0;
};

/// The tensor names of an MoE layer, after its prefix. A checkpoint has its experts either one by one
/// or stacked in two tensors; the first spelling that it contains is used.
struct ExpertNames {
  struct Stacked {
    std::string gates_and_ups, downs;
  };
  std::vector<std::string> routers = {"mlp.gate"};
  std::string separate = "mlp.experts";  // then ".E." and one of the three below
  std::string shared = "mlp.shared_experts";
  std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
  std::vector<Stacked> stacked = {{"mlp.experts.gate_up_proj", "mlp.experts.down_proj"}};
};

/// A pre-norm transformer with gated MLPs, as a list of layers that may all differ.
struct DecoderSpec {
  std::vector<LayerSpec> layers;
  int vocab_size = 0;
  layers::ResidualSpec residual;
  bool tied_head = false;
  float embedding_scale = 1;
  float logit_scale = 1;
  float swiglu_limit = 0;
  float norm_offset = 0;            // see WeightLoader
  int shared_top_k = 0;             // the k of an indexer whose choice later layers share, if any do
  std::vector<layers::Rope> ropes;  // of one width; a token's angles are those of each, side by side
  int estimated_router_rows = 0;    // speed estimates charge every layer for a router, even a dense one
  ExpertNames expert_names;
  /// For a checkpoint that may not use the names of transformers' modules; see WeightLoader::spell.
  std::function<std::string(const checkpoint::Checkpoint&, std::string)> spell;
  /// Set if the family may have a drafter. It is only called if one is wanted, and so only then can fail.
  std::optional<DrafterSpec> (*read_drafter)(const Config&, const DecoderSpec&) = nullptr;
  std::optional<DrafterSpec> drafter;

  // The drafter's layers are numbered after the target's, in the cache and in the placement.
  int target_layers() const { return static_cast<int>(layers.size()); }
  int all_layers() const {
    return target_layers() + (drafter ? static_cast<int>(drafter->layers.size()) : 0);
  }
  const LayerSpec& layer(int index) const {
    return drafter && index >= target_layers() ? drafter->layers[index - target_layers()] : layers[index];
  }
  /// The state of a layer's n-grams is snapshotted by itself, and so is a cache layer, after all the others.
  int ngram_cache_layer(int index) const {
    const auto has_ngrams = [](const LayerSpec& earlier) { return earlier.ngrams.has_value(); };
    return all_layers() + static_cast<int>(std::count_if(layers.begin(), layers.begin() + index, has_ngrams));
  }
  /// What the names of a layer's tensors start with.
  std::string prefix_of(int index) const {
    if (drafter && index >= target_layers() && !drafter->layer_prefix.empty())
      return drafter->layer_prefix + std::to_string(index - target_layers()) + ".";
    return "model.layers." + std::to_string(index) + ".";
  }
};

}  // namespace cleave::models
