#pragma once

#include <span>

#include "cache/kv_cache.hpp"
#include "layers/weight_loader.hpp"

namespace cleave {

/// One for all layers and stages. It holds one block of rows at a time.
struct AttentionScratch {
  Scratch query_latent, queries, heads, keys, rounded_keys;
  Scratch index_queries, index_weights;
  Scratch pool_values, pool_gates, entries, entry_angles;
};

/// Some tokens at one layer.
struct AttentionInput {
  Device& device;
  AttentionScratch& scratch;
  const LayerCache& cache;
  std::span<const SequenceSpan> sequences;
  Tensor x;  // [tokens, hidden]
  Tensor angles;

  Tensor linear(Tensor in, const WeightPtr& weight, Scratch& out) const {
    device.linear(in, *weight, out.reshape(device, in.rows, weight->outputs));
    return out;
  }
};

/// Where a layer's attention is in the checkpoint and in the model.
struct AttentionSite {
  std::string name;  // ends in a dot
  int layer = 0;
  int hidden_size = 0;
  float norm_epsilon = 0;
};

class Attention {
 public:
  virtual ~Attention() = default;

  /// Only adds the tokens to the cache, for when their own results are not wanted.
  virtual void remember(const AttentionInput& in) const = 0;
  /// Adds them to the cache too.
  virtual void attend(const AttentionInput& in, Tensor out) const = 0;
};

}  // namespace cleave
