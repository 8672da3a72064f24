#pragma once

#include <span>

#include "tensor/latent_args.hpp"

// The arguments of the hybrid models' operations: gates, short convolutions and the delta rule.
namespace cleave::inline tensor {

enum class GateActivation { sigmoid, silu };

/// out = scale * x * activation(gates). `out` may be `x`.
struct GateArgs {
  Tensor x;
  Tensor gates;  // as wide as `x`, or one column for the whole row
  Tensor out;
  GateActivation activation = GateActivation::sigmoid;
  float scale = 1;
  bool accumulates = false;  // it adds to `out`

  auto operator<=>(const GateArgs&) const = default;
};

/// A causal depthwise convolution over each sequence's tokens, and then SiLU. It does not write the ring.
struct ShortConvolutionArgs {
  RecentRows inputs;  // float32
  Tensor taps;        // a row of weights for each, the oldest first
  int dilation = 1;
  std::span<const SequenceSpan> sequences;
  Tensor out;
};

/// How much of its state the delta rule keeps, from a logit x. That is exp(-rate * softplus(x + bias)), or
/// with a lower bound, exp(lower_bound * sigmoid(rate * (x + bias))).
struct ForgetGate {
  Tensor logits;         // [tokens, heads], or [tokens, heads * key_dim] for a gate on each row of the state
  Tensor rate_and_bias;  // two rows like those
  float lower_bound = 0;

  auto operator<=>(const ForgetGate&) const = default;
};

/// The gated delta rule. Each head has a state S of [key_dim, value_dim], at first zero. For each token:
///
///   S = forget * S;  S += k (sigmoid(beta) * (v - S'k))';  out = S'q / sqrt(key_dim)
///
/// where q and k are first scaled to unit length. Consecutive heads may share their q and k.
struct DeltaRuleArgs {
  static constexpr float kNormEpsilon = 1e-6F;

  Tensor queries, keys;  // [tokens, key heads * key_dim]
  Tensor values;         // [tokens, heads * value_dim]
  Tensor betas;          // [tokens, heads]
  ForgetGate forget;
  std::span<const SequenceSpan> sequences;
  CacheTensor state;  // float32: a row for each head, in an order of the Device's own
  Tensor out;         // as `values`

  int heads() const { return betas.cols; }
  int value_dim() const { return values.cols / heads(); }
  int key_dim() const { return state.rows.cols / value_dim(); }
};

}  // namespace cleave::inline tensor
