#pragma once

#include <algorithm>

#include "layers/attention.hpp"

namespace cleave::layers {

struct IndexerSpec {
  int heads = 0;
  int head_dim = 0;
  int top_k = 0;

  int query_cols() const { return heads * head_dim; }
  /// Every shard runs the whole indexer.
  KeyScan scan(int tokens_per_key) const { return {tokens_per_key, 0, head_dim, query_cols()}; }
};

/// The query side of DeepSeek's lightning indexer, which scores the cached entries so that a token attends
/// only to the top k. Its constant factors are left out, as they do not change the ranking.
struct Indexer {
  IndexerSpec spec;
  int first_rotary_col = 0;  // of a head
  RopeStyle rope_style = RopeStyle::neox;
  WeightPtr query, head_weights;

  /// False while no sequence has more than k entries.
  bool needs_top_k(const AttentionInput& in, const CacheTensor& keys) const {
    return std::ranges::any_of(in.sequences, [&](const SequenceSpan& span) {
      return keys.entries_before(span.end_position()) > spec.top_k;
    });
  }

  /// The first takes the query latent, and the second the layer's input.
  Projection query_projection(const AttentionInput& in) const {
    return in.onto(query, in.scratch.index_queries);
  }
  Projection weight_projection(const AttentionInput& in) const {
    return in.onto(head_weights, in.scratch.index_weights);
  }

  /// Both projections must have run.
  IndexerTopK top_k(const AttentionInput& in, const CacheTensor& keys) const {
    const Tensor queries = in.scratch.index_queries;
    in.device.rope(queries.split_rows(spec.heads).slice_cols(first_rotary_col, in.angles.cols), in.angles,
                   rope_style);
    return {keys, queries, in.scratch.index_weights, spec.top_k};
  }
};

}  // namespace cleave::layers
