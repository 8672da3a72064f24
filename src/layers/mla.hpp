#pragma once

#include <optional>

#include "layers/indexer.hpp"

namespace cleave::layers {

/// The attention of DeepSeek V2, V3 and V3.2. The cache has one latent row for each token, which all heads
/// share.
struct MlaSpec {
  int heads = 0;
  int query_rank = 0;  // 0 if queries come straight from the input
  int kv_rank = 0;
  // Of a head.
  int plain_dim = 0;
  int rotary_dim = 0;
  int value_dim = 0;
  float scale = 1;
  bool bias = false;
  RopeStyle rope_style = RopeStyle::neighbours;
  std::optional<IndexerSpec> indexer;

  int query_cols() const { return heads * (plain_dim + rotary_dim); }
  int latent_cols() const { return kv_rank + rotary_dim; }

  double parameters(double hidden_size) const;
  int result_cols() const { return heads * value_dim; }
  bool splits_into(int shards) const { return heads % shards == 0; }
  cache::CacheLayout cache_layout(int layers, int shards) const;
  std::unique_ptr<const Attention> load(const WeightLoader& loader, const AttentionSite& site) const;
};

}  // namespace cleave::layers
