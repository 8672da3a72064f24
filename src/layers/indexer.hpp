#pragma once

#include <algorithm>

#include "layers/attention.hpp"

namespace cleave::layers {

struct IndexerSpec {
  int heads = 0;
  int head_dim = 0;
  int top_k = 0;

  int query_cols() const { return heads * head_dim; }
};

/// The query side of DeepSeek's indexer, which picks the entries that a token attends to. Its constant
/// factors are left out, as they change no choice.
struct Indexer {
  IndexerSpec spec;
  int first_rotary_col = 0;  // of a head
  RopeStyle rope_style = RopeStyle::halves;
  WeightPtr query, head_weights;

  /// False while every token can keep all of its entries.
  bool needs_top_k(const AttentionInput& in, const CacheTensor& keys) const {
    return std::ranges::any_of(in.sequences, [&](const SequenceSpan& span) {
      return keys.entries_before(span.end_position()) > spec.top_k;
    });
  }

  Projection of_query_latent(const AttentionInput& in) const {
    return in.onto(query, in.scratch.index_queries);
  }
  Projection of_input(const AttentionInput& in) const {
    return in.onto(head_weights, in.scratch.index_weights);
  }

  /// Once both projections have been made.
  IndexerTopK top_k(const AttentionInput& in, const CacheTensor& keys) const {
    const Tensor queries = in.scratch.index_queries;
    in.device.rope(queries.split_rows(spec.heads).slice_cols(first_rotary_col, in.angles.cols), in.angles,
                   rope_style);
    return {keys, queries, in.scratch.index_weights, spec.top_k};
  }
};

}  // namespace cleave::layers
