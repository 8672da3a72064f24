#pragma once

#include <cstdint>

namespace cleave::control {

/// Poison-request quarantine: the evidence that a request is what crashes ranks. A request that was running
/// at two losses is run in isolation, and fails if two more follow. A few tokens without a loss clear it.
class Quarantine {
 public:
  /// An attention rank was lost while the request ran on it.
  void record_loss(bool was_alone) {
    ++losses_;
    losses_alone_ += was_alone ? 1 : 0;
    tokens_since_ = 0;
  }

  /// FFN ranks were lost over rows that may have been its own.
  void record_ffn_losses(bool was_alone) {
    losses_ = kLossesUntilIsolation - 1;
    record_loss(was_alone);
    concerns_ffn_ = true;
  }

  void record_tokens(std::int64_t tokens) {
    tokens_since_ += tokens;
    if (tokens_since_ >= kTokensToClear) *this = {};
  }

  bool needs_isolation() const { return losses_ >= kLossesUntilIsolation; }
  /// Every replica shares the FFN ranks, so such a request must run alone in the whole cluster.
  bool concerns_ffn() const { return concerns_ffn_; }
  bool is_proven() const { return losses_alone_ >= kLossesAloneToFail; }

  static constexpr int kLossesUntilIsolation = 2;

 private:
  static constexpr int kLossesAloneToFail = 2;
  static constexpr int kTokensToClear = 16;

  int losses_ = 0;
  int losses_alone_ = 0;
  std::int64_t tokens_since_ = 0;
  bool concerns_ffn_ = false;
};

}  // namespace cleave::control
