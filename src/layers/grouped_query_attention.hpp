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
  /// A shard has whole KV heads. If there are too few, several shards repeat one, and divide its query heads.
  Cut cut_heads(const Shard& shard) const;
  Run kv_heads_of(Run query_heads) const {
    return {query_heads.first / (heads / kv_heads), ceil_div(query_heads.count, heads / kv_heads)};
  }

  AttentionShape shape(double hidden_size, const Shard& shard) const;
  std::unique_ptr<const Attention> load(const WeightLoader& loader, const AttentionSite& site) const;
};

}  // namespace cleave::layers
