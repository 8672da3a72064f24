#pragma once

#include <array>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "cache/kv_cache.hpp"
#include "layers/weight_loader.hpp"

namespace cleave::layers {

/// One for all layers and micro-batches. It holds one block of rows at a time.
struct AttentionScratch {
  Scratch query_latent, queries, heads, keys, rounded_keys;
  Scratch index_queries, index_weights;
  std::array<Scratch, 2> pool_values, pool_gates;  // for each compressor of a layer
  Scratch entries, entry_angle_rows;
  /// By ratio: the last positions at which entries began, and their angles, which all compressors share.
  std::map<int, std::pair<std::vector<int>, std::vector<float>>> entry_angles;
};

/// Some tokens at one layer.
struct AttentionInput {
  Device& device;
  AttentionScratch& scratch;
  const cache::LayerCache& cache;
  std::span<const SequenceSpan> sequences;
  Tensor x;  // [tokens, hidden]
  Tensor angles;

  Projection onto(const WeightPtr& weight, Scratch& out) const {
    return {weight.get(), out.reshape(device, x.rows, weight->outputs)};
  }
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

/// One shard's heads. Whatever all heads share, such as the latents, is repeated on each shard.
class Attention {
 public:
  virtual ~Attention() = default;

  /// Only adds the tokens to the cache, for when their own results are not wanted.
  virtual void append_kv(const AttentionInput& in) const = 0;
  /// Adds them to the cache too, and returns the heads' results, in the scratch.
  virtual Tensor attend(const AttentionInput& in) const = 0;
  /// From the results of all shards, side by side, to the update of the residual.
  virtual const Weight& output() const = 0;
};

}  // namespace cleave::layers
