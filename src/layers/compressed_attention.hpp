#pragma once

#include <vector>

#include "layers/compressor.hpp"
#include "layers/indexer.hpp"

namespace cleave::layers {

/// The attention of DeepSeek-V4. A token sees a window of the latest tokens, and entries that each stand for
/// a run of earlier ones. One row is both key and value, for all heads.
struct CompressedSpec {
  static constexpr int kIndexedRatio = 4;  // an indexer picks among these entries
  static constexpr int kHeavyRatio = 128;  // and all of these are seen

  int heads = 0;
  int head_dim = 0;
  int query_rank = 0;
  int output_groups = 0;
  int output_rank = 0;  // of a group
  int window = 0;
  IndexerSpec indexer;
  std::vector<int> ratios;  // for each layer; 0 has only the window
  /// For all that is turned in a layer with entries. It is the model's second rope; the other layers use the
  /// first.
  Rope long_rope;

  /// That of the entries, if the layer has any, and then the indexer's.
  std::vector<CompressorSpec> compressors(int layer) const;

  double parameters(double hidden_size) const;
  int result_cols() const { return output_groups * output_rank; }
  bool splits_into(int shards) const { return heads % shards == 0 && output_groups % shards == 0; }
  cache::CacheLayout cache_layout(int layers, int shards) const;
  std::unique_ptr<const Attention> load(const WeightLoader& loader, const AttentionSite& site) const;
};

}  // namespace cleave::layers
