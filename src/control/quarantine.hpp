#pragma once

#include <cstdint>

namespace cleave::control {

/// The evidence that a request is what kills ranks. One that was running at two losses is tried alone, and
/// one that loses a rank twice more has failed. A few tokens without a loss clear it.
class Quarantine {
 public:
  /// An attention rank was lost while the request ran on it.
  void note_loss(bool was_alone) {
    ++losses_;
    losses_alone_ += was_alone ? 1 : 0;
    tokens_since_ = 0;
  }

  /// FFN ranks were lost over rows that may have been its own.
  void note_ffn_losses(bool was_alone) {
    losses_ = kLossesUntilTrial - 1;
    note_loss(was_alone);
    concerns_ffn_ = true;
  }

  void note_tokens(std::int64_t tokens) {
    tokens_since_ += tokens;
    if (tokens_since_ >= kTokensToClear) *this = {};
  }

  bool needs_trial() const { return losses_ >= kLossesUntilTrial; }
  /// To be alone on the FFN ranks, it must be alone in the cluster.
  bool concerns_ffn() const { return concerns_ffn_; }
  bool is_proven() const { return losses_alone_ >= kLossesAloneToFail; }

  static constexpr int kLossesUntilTrial = 2;

 private:
  static constexpr int kLossesAloneToFail = 2;
  static constexpr int kTokensToClear = 16;

  int losses_ = 0;
  int losses_alone_ = 0;
  std::int64_t tokens_since_ = 0;
  bool concerns_ffn_ = false;
};

}  // namespace cleave::control
