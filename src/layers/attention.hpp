#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cache/kv_cache.hpp"
#include "layers/replay_log.hpp"
#include "layers/rope.hpp"
#include "layers/split_linear.hpp"
#include "tensor/gather.hpp"

namespace cleave::layers {

/// Cache entries that each stand for a run of tokens: their first positions, and the RoPE angles of those.
struct EntryAngles {
  std::vector<int> starts;
  std::vector<float> angles;
};

/// Intermediate results for one RowBlock. All layers and micro-batches share it.
struct AttentionScratch {
  Scratch query_latent, queries, heads, keys, rounded_keys;
  Scratch index_queries, index_weights, top_k;
  std::array<Scratch, 2> pool_values, pool_gates;  // for each compressor of a layer
  Scratch entries, entry_angle_rows;
  Scratch pool_inputs, open_pool;
  Scratch convolved, betas, forget_logits, gates, streams, low_rank, forget_low_rank;
  std::vector<float> host_rows;  // before their upload
  /// The latest, by ratio. All layers of a ratio share these, and so must have the same RoPE.
  std::map<int, EntryAngles> entry_angles;
};

/// A projection of a layer's input that all heads use, such as a latent.
struct SharedLinear : SplitLinear {
  int first_col = 0;  // among those of its layer
};

struct SharedProjection {
  const SharedLinear* linear = nullptr;
  Tensor out;
};

/// The tokens of one RowBlock, at one layer.
struct AttentionInput {
  Device& device;
  AttentionScratch& scratch;
  const cache::LayerCache& cache;
  ReplayLog& replay_log;
  std::span<const SequenceSpan> sequences;
  Tensor x;          // [tokens, hidden]
  Tensor angles;     // [tokens, rotary columns], of the layer's RoPE
  Tensor top_k;      // [tokens, k]: the latest indexer's choice; of no columns unless layers share one
  Tensor projected;  // [tokens, all SharedLinears]: what the shards have computed, if those are split

  SharedProjection onto(const SharedLinear* linear, Scratch& out) const {
    return {linear, out.reshape(device, x.rows, linear->outputs())};
  }
  /// Fills each `out` from `x`, in one job, or from `projected`.
  void project(std::span<const SharedProjection> projections) const;
  Tensor project(const SharedLinear* linear, Scratch& out) const {
    project(std::array{onto(linear, out)});
    return out;
  }
  Projection onto(const WeightPtr& weight, Scratch& out) const {
    return {weight.get(), out.reshape(device, x.rows, weight->outputs)};
  }
  Tensor linear(Tensor in, const WeightPtr& weight, Scratch& out) const {
    device.linear(in, *weight, out.reshape(device, in.rows, weight->outputs));
    return out;
  }
  /// The entries of `ratio` tokens that these tokens complete.
  const EntryAngles& closing_entries(const Rope& rope, int ratio) const;
};

/// What loading a layer's attention needs to know of the model around it.
struct AttentionSite {
  std::string name;  // the prefix of its tensors' names, ending in a dot
  int hidden_size = 0;
  float norm_epsilon = 0;
  const Rope& rope;
};

/// Rows of a layer's cache that each token reads.
struct KeyScan {
  int tokens_per_row = 1;
  int max_rows = 0;  // 0 is all
  int cols = 0;
  int multiply_adds = 0;  // for a row

  /// How many the token before `end_position` reads.
  int rows_before(int end_position) const {
    const int all_rows = end_position / tokens_per_row;
    return max_rows > 0 ? std::min(all_rows, max_rows) : all_rows;
  }
};

/// What one layer's attention caches and costs on one tensor-parallel shard.
struct AttentionShape {
  cache::LayerState state;
  int page_tokens = kPageTokens;  // a power of two; the model's page is the largest that a layer asks for
  int result_cols = 0;            // of all shards
  double parameters = 0;          // of all shards, roughly
  int scratch_cols = 0;           // for a token
  std::vector<KeyScan> scans;
  int shared_cols = 0;  // of its SharedLinears
  int replay_cols = 0;  // that a ReplayLog keeps for a token
};

/// The SharedLinears of one layer. Their addresses are stable.
class SharedLinears {
 public:
  const SharedLinear* add(SplitLinear linear);

  /// Of those that are split among shards.
  int cols() const { return cols_; }
  /// Fills this shard's columns of `projected`.
  void run(Device& device, Tensor x, Tensor projected, std::vector<Gather>& gathers) const;

 private:
  std::deque<SharedLinear> linears_;
  int cols_ = 0;
};

/// One tensor-parallel shard's heads of one layer. What heads share, such as the latents, is cached on every
/// shard.
class Attention {
 public:
  virtual ~Attention() = default;

  /// Only adds the tokens to the cache, for when their own results are not wanted.
  virtual void append_kv(const AttentionInput& in) const = 0;
  /// Adds them to the cache too, and returns the heads' results, in the scratch.
  virtual Tensor attend(const AttentionInput& in) const = 0;

  SharedLinears shared;
  Cut result_cols;     // which of the output projection's inputs each shard's heads give
  SplitLinear output;  // the output projection
};

}  // namespace cleave::layers
