#pragma once

#include "layers/attention.hpp"

namespace cleave::layers {

/// One layer of linear attention by the gated delta rule. It caches nothing that grows with the sequence.
struct DeltaSpec {
  /// Qwen's Gated DeltaNet has one forget gate for each head. Kimi Delta Attention (KDA) has one for each key
  /// channel, and projects both of its gates through a low rank.
  enum class Kind { gated_delta_net, kda };
  /// Of the heads and of each width, so that a state's values can be counted in an int.
  static constexpr int kMaxSize = 512;

  Kind kind = Kind::gated_delta_net;
  int heads = 0;
  int key_heads = 0;  // each serves consecutive heads
  int key_dim = 0;
  int value_dim = 0;
  int convolution_width = 0;
  float lower_bound = 0;  // see ForgetGate
  GateActivation output_gate = GateActivation::silu;

  int key_cols() const { return key_heads * key_dim; }
  int value_cols() const { return heads * value_dim; }
  int channels() const { return 2 * key_cols() + value_cols(); }
  int forget_cols() const { return kind == Kind::kda ? heads * key_dim : heads; }

  AttentionShape shape(double hidden_size, const Shard& shard) const;
  std::unique_ptr<const Attention> load(const WeightLoader& loader, const AttentionSite& site) const;
};

}  // namespace cleave::layers
