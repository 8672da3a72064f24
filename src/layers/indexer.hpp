#pragma once

#include <algorithm>

#include "layers/attention.hpp"

// Sparse attention's indexers, which score a sequence's keys so that a token attends only to the top k. Their
// constant factors are left out, as they do not change the ranking.
namespace cleave::layers {

struct IndexerSpec {
  int heads = 0;
  int head_dim = 0;
  int top_k = 0;           // of the keys
  int tokens_per_key = 1;  // it divides a page
  RopeStyle rope_style = RopeStyle::neox;

  int query_cols() const { return heads * head_dim; }
  cache::CacheTensorSpec keys() const { return {.cols = head_dim, .tokens_per_entry = tokens_per_key}; }
  /// Every shard runs the whole indexer.
  KeyScan scan() const { return {tokens_per_key, 0, head_dim, query_cols()}; }

  /// False while no sequence has more than k keys.
  bool selects(const AttentionInput& in) const {
    return std::ranges::any_of(
        in.sequences, [&](const SequenceSpan& span) { return span.end_position() / tokens_per_key > top_k; });
  }

  /// Returns the top k, in the place where any later layers that share them will look.
  Tensor select(const AttentionInput& in, const CacheTensor& cached_keys, Tensor queries, Tensor weights,
                Tensor attention_queries) const {
    const Tensor kept = in.top_k.cols > 0 ? in.top_k : in.scratch.top_k.reshape(in.device, in.x.rows, top_k);
    in.device.select_top_k({cached_keys, queries, weights, in.sequences, kept, attention_queries});
    return kept;
  }
};

/// The query side of DeepSeek's lightning indexer.
struct Indexer {
  IndexerSpec spec;
  int first_rotary_col = 0;  // of a head
  WeightPtr query;           // whole, as it follows a gather, and splitting it would take another
  const SharedLinear* head_weights = nullptr;

  /// The first takes the query latent, and the second the layer's input.
  Projection query_projection(const AttentionInput& in) const {
    return in.onto(query, in.scratch.index_queries);
  }
  SharedProjection weight_projection(const AttentionInput& in) const {
    return in.onto(head_weights, in.scratch.index_weights);
  }

  /// Both projections must have run.
  Tensor top_k(const AttentionInput& in, const CacheTensor& keys, Tensor attention_queries) const {
    const Tensor queries = in.scratch.index_queries;
    if (in.angles.cols > 0) {
      in.device.rope(queries.split_rows(spec.heads).slice_cols(first_rotary_col, in.angles.cols), in.angles,
                     spec.rope_style);
    }
    return spec.select(in, keys, queries, in.scratch.index_weights, attention_queries);
  }
};

}  // namespace cleave::layers
