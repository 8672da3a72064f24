#pragma once

#include "layers/attention.hpp"

namespace cleave::layers {

/// A causal depthwise convolution and SiLU. A sequence's latest inputs are recurrent state.
class ShortConvolution {
 public:
  ShortConvolution() = default;
  /// `weights` is [channels, width].
  ShortConvolution(const WeightLoader& loader, const StoredMatrix& weights, int dilation = 1);

  static cache::CacheTensorSpec state(int channels, int width, int dilation = 1) {
    return {.cols = channels, .state_rows = std::max((width - 1) * dilation, 1), .needs_float32 = true};
  }

  Tensor apply(const AttentionInput& in, Tensor x, const CacheTensor& state, Scratch& out) const;

 private:
  Scratch taps_;
  int dilation_ = 1;
};

}  // namespace cleave::layers
