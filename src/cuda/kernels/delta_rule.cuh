#pragma once

#include "cuda/kernels/values.cuh"

namespace cleave::cuda {

/// Two threads for each column of a head's state, which stays in their registers while the tokens pass. Each
/// warp prepares one of the next tokens in shared memory, for the whole block.
struct DeltaRuleKernel : DeltaRule {
  static constexpr int kThreads = 128;
  static constexpr int kTokensAtOnce = kThreads / kLanes;
  static constexpr int kRowsOfLane = kMaxDeltaKeyDim / kLanes;
  static constexpr int kBlockCols = kThreads / 2;
  static constexpr int kOwnRows = kMaxDeltaKeyDim / 2;
  int blocks() const { return span_count * betas.cols * ceil_div(value_dim, kBlockCols); }

  /// Zeros past `key_dim`.
  struct Step {
    alignas(16) float query[kMaxDeltaKeyDim];
    float key[kMaxDeltaKeyDim];
    float kept[kMaxDeltaKeyDim];
    float beta;
  };
  struct Shared {
    Step steps[kTokensAtOnce];
  };

  CLEAVE_DEVICE void scale_to_length(const float* from, float length, float* to) const {
    Vector<float, 1> own[kRowsOfLane];
    load_runs(from, lane_index(), kLanes, key_dim, own);
    float squares = 0;
    CLEAVE_UNROLL for (const auto& value : own) squares = fmaf(value.at[0], value.at[0], squares);
    const float scale = length * inverse_rms(reduce_lanes(squares, Plus{}), 1, DeltaRuleArgs::kNormEpsilon);
    CLEAVE_UNROLL for (int i = 0; i < kRowsOfLane; ++i) to[i * kLanes + lane_index()] = own[i].at[0] * scale;
  }

  CLEAVE_DEVICE float forget_gate(int row, int col) const {
    constexpr float kSoftplusIsLinear = 20;
    const float rate = load(floats_of(forget.rate_and_bias, 0) + col);
    const float x =
        load(floats_of(forget.logits, row) + col) + load(floats_of(forget.rate_and_bias, 1) + col);
    if (forget.lower_bound < 0) return expf(forget.lower_bound * sigmoid_or_nan(rate * x));
    return keep_overflow(x, expf(-rate * (x > kSoftplusIsLinear ? x : log1pf(expf(x)))));
  }

  CLEAVE_DEVICE void prepare(int row, int head, Step& step) const {
    const int key_col = head / (betas.cols / (keys.cols / key_dim)) * key_dim;
    scale_to_length(floats_of(queries, row) + key_col, 1 / sqrtf(static_cast<float>(key_dim)), step.query);
    scale_to_length(floats_of(keys, row) + key_col, 1, step.key);
    const int gates = forget.logits.cols / betas.cols;
    for (int index = lane_index(); index < kMaxDeltaKeyDim; index += kLanes)
      step.kept[index] = index < key_dim ? forget_gate(row, head * gates + index % gates) : 0;
    if (lane_index() == 0) step.beta = sigmoid_or_nan(load(floats_of(betas, row) + head));
  }

  static CLEAVE_DEVICE int first_own_row() { return thread_index() % 2 * kOwnRows; }
  static CLEAVE_DEVICE float sum_of_column(const float (&sums)[kQuad]) {
    return reduce_lanes<2>(sums[0] + sums[1] + sums[2] + sums[3], Plus{});
  }

  static CLEAVE_DEVICE float advance(const Step& step, float value, float (&column)[kOwnRows]) {
    const int first = first_own_row();
    float recalled[kQuad] = {};
    CLEAVE_UNROLL for (int i = 0; i < kOwnRows; ++i) {
      column[i] *= step.kept[first + i];
      recalled[i % kQuad] = fmaf(column[i], step.key[first + i], recalled[i % kQuad]);
    }
    const float delta = (value - sum_of_column(recalled)) * step.beta;
    float outputs[kQuad] = {};
    CLEAVE_UNROLL for (int i = 0; i < kOwnRows; ++i) {
      column[i] = fmaf(step.key[first + i], delta, column[i]);
      outputs[i % kQuad] = fmaf(column[i], step.query[first + i], outputs[i % kQuad]);
    }
    return sum_of_column(outputs);
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const int parts = ceil_div(value_dim, kBlockCols);
    const int head = block_index() / parts % betas.cols;
    const int col = block_index() % parts * kBlockCols + thread_index() / 2;
    const StateSpan span = load(spans + block_index() / parts / betas.cols);
    const int own_rows = col < value_dim ? key_dim - first_own_row() : 0;
    const auto saved = [&](int row) {
      return floats_of(state, span.state_row + head) + std::int64_t{first_own_row() + row} * value_dim + col;
    };
    float column[kOwnRows];
    CLEAVE_UNROLL for (int i = 0; i < kOwnRows; ++i) column[i] =
        i < own_rows && span.first_position > 0 ? load(saved(i)) : 0;

    const int end_row = span.first_row + span.tokens;
    const std::int64_t value_col = std::int64_t{head} * value_dim + col;
    for (int first = span.first_row; first < end_row; first += kTokensAtOnce) {
      if (first + warp_index() < end_row) prepare(first + warp_index(), head, shared.steps[warp_index()]);
      sync_block();
      CLEAVE_UNROLL_1 for (int row = first; row < lesser(first + kTokensAtOnce, end_row); ++row) {
        const float value = col < value_dim ? load(floats_of(values, row) + value_col) : 0;
        const float result = advance(shared.steps[row - first], value, column);
        if (col < value_dim && first_own_row() == 0) store(floats_of(out, row) + value_col, result);
      }
      sync_block();
    }
    CLEAVE_UNROLL for (int i = 0; i < kOwnRows; ++i) {
      if (i < own_rows) store(saved(i), column[i]);
    }
  }
};

}  // namespace cleave::cuda
