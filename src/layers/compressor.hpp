#pragma once

#include <array>

#include "layers/attention.hpp"

namespace cleave::layers {

struct CompressorSpec {
  int cols = 0;
  int ratio = 0;
  bool overlaps = false;  // an entry then covers the run of tokens before its own too

  int open_entries() const { return overlaps ? 2 : 1; }
  /// The finished entries, in pages, and the recurrent state of those still open.
  std::array<cache::CacheTensorSpec, 2> tensors() const {
    return {
        {{.cols = cols, .tokens_per_entry = ratio},
         {.cols = cols, .state_rows = open_entries() * GatedPoolArgs::kStateRows, .needs_float32 = true}}};
  }
};

/// Pools each run of `ratio` tokens into one compressed KV entry. An open entry is kept as a running softmax,
/// not as its tokens, which makes the recurrent state a hundredth of the size.
class Compressor {
 public:
  /// `index` counts the layer's compressors. Their cache tensors follow that of its sliding window.
  Compressor(CompressorSpec spec, int index, const WeightLoader& loader, const AttentionSite& site,
             SharedLinears& shared);

  const CacheTensor& entries(const AttentionInput& in) const { return in.cache.tensors[1 + 2 * index_]; }
  /// Projections of the layer's input, which the caller must run before `compress`.
  std::array<SharedProjection, 2> projections(const AttentionInput& in) const;
  void compress(const AttentionInput& in) const;

 private:
  const CacheTensor& open_entries(const AttentionInput& in) const { return in.cache.tensors[2 + 2 * index_]; }
  void record_for_replay(const AttentionInput& in) const;

  CompressorSpec spec_;
  int index_;
  Rope rope_;
  float norm_epsilon_;
  const SharedLinear *value_, *gate_;
  Scratch gate_bias_, norm_weight_;
};

}  // namespace cleave::layers
