#pragma once

#include <array>

#include "layers/attention.hpp"
#include "layers/rope.hpp"

namespace cleave::layers {

struct CompressorSpec {
  int cols = 0;
  int ratio = 0;
  bool overlaps = false;  // an entry then covers the run of tokens before its own too

  int open_entries() const { return overlaps ? 2 : 1; }
  /// The entries, and those still open.
  std::array<cache::CacheTensorSpec, 2> tensors() const {
    return {{{.cols = cols, .tokens_per_entry = ratio},
             {.cols = cols, .state_rows = open_entries() * PoolArgs::kStateRows, .needs_float32 = true}}};
  }
};

/// Turns each run of `ratio` tokens into one entry. An open entry is kept as a running softmax, not as its
/// tokens, which makes the state slot a hundredth of the size.
class Compressor {
 public:
  /// `index` counts the layer's compressors. Their streams follow that of its window.
  Compressor(CompressorSpec spec, int index, Rope rope, const WeightLoader& loader,
             const AttentionSite& site);

  const CacheTensor& entries(const AttentionInput& in) const { return in.cache.tensors[1 + 2 * index_]; }
  /// Of the layer's input, which must be made before `feed`.
  std::array<Projection, 2> projections(const AttentionInput& in) const;
  void feed(const AttentionInput& in) const;

 private:
  CompressorSpec spec_;
  int index_;
  Rope rope_;
  float norm_epsilon_;
  WeightPtr value_, gate_;
  Scratch gate_bias_, norm_weight_;
};

}  // namespace cleave::layers
