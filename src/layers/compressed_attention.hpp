#pragma once

#include <vector>

#include "layers/compressor.hpp"
#include "layers/indexer.hpp"

namespace cleave::layers {

/// One layer of DeepSeek-V4's attention. A token attends to a sliding window, and to compressed KV entries
/// that each stand for `ratio` earlier tokens. One row is both key and value, for all heads.
struct CompressedSpec {
  static constexpr int kIndexedRatio = 4;  // compressed sparse attention: the indexer's top-k entries
  static constexpr int kHeavyRatio = 128;  // heavily compressed attention: all entries

  int heads = 0;
  int head_dim = 0;
  int query_rank = 0;
  int output_groups = 0;
  int output_rank = 0;  // of a group
  int window = 0;
  int ratio = 0;  // 0 has only the window
  IndexerSpec indexer;
  /// DSpark's: the tokens of a span all see each other, and the whole window before the first of them.
  bool is_bidirectional = false;

  int result_cols() const { return output_groups * output_rank; }
  /// That of the KV entries, if the layer has any, and then that of the indexer's keys.
  std::vector<CompressorSpec> compressors() const;

  /// A shard has whole output groups.
  Run heads_of(const Shard& shard) const {
    return shard.cut(output_groups).held().times(heads / output_groups);
  }
  AttentionShape shape(double hidden_size, const Shard& shard) const;
  std::unique_ptr<const Attention> load(const WeightLoader& loader, const AttentionSite& site) const;
};

}  // namespace cleave::layers
