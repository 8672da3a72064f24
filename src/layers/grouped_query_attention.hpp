#pragma once

#include <optional>

#include "layers/indexer.hpp"

namespace cleave::layers {

enum class QueryKeyNorm { none, each_head, all_heads };

/// One layer of grouped-query attention (GQA).
struct GroupedQuerySpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 1;
  bool bias = false;
  QueryKeyNorm norm = QueryKeyNorm::none;
  float clip = 0;                // of queries, keys and values; 0 is none
  int window = 0;                // the sliding window; 0 is none
  bool has_output_gate = false;  // each head of `q_proj` then has its query, and the logits of its gate
  std::optional<IndexerSpec> indexer;

  int query_cols() const { return heads * head_dim; }
  int key_cols() const { return kv_heads * head_dim; }
  /// With fewer KV heads than shards, each is repeated on several.
  int kv_heads_of_shard(int shards) const { return ceil_div(kv_heads, shards); }

  bool splits_into(int shards) const {
    return heads % shards == 0 && (kv_heads % shards == 0 || shards % kv_heads == 0);
  }
  AttentionShape shape(double hidden_size, int shards) const;
  std::unique_ptr<const Attention> load(const WeightLoader& loader, const AttentionSite& site) const;
};

}  // namespace cleave::layers
