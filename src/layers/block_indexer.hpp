#pragma once

#include <optional>

#include "layers/indexer.hpp"

namespace cleave::layers {

/// The indexer of Qwen's sparse attention. A block's key is the mean of its tokens' keys, normed, with the
/// RoPE of its first position. All heads weigh alike.
class BlockIndexer {
 public:
  BlockIndexer(const IndexerSpec& spec, const WeightLoader& loader, const AttentionSite& site);

  /// They follow the layer's keys and values.
  static std::array<cache::CacheTensorSpec, 2> tensors(const IndexerSpec& spec);

  void append_keys(const AttentionInput& in) const;
  /// It must follow `append_keys`. None while every token sees all.
  std::optional<Selection> select(const AttentionInput& in, Tensor attention_queries) const;

 private:
  enum TensorIndex { block_keys = 1, open_block };

  IndexerSpec spec_;
  Rope rope_;
  float norm_epsilon_;
  WeightPtr queries_and_key_;
  Scratch query_norm_, key_norm_, zero_gates_, unit_weights_;
};

}  // namespace cleave::layers
