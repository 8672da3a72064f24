#pragma once

#include <deque>

namespace cleave::scheduler {

/// Holds decode steps to a share of the time while prompts want it too. It is a token bucket: time that
/// decode leaves unused is kept, up to a bound, so that a short reply can run at full speed.
class DecodePacer {
 public:
  static constexpr double kShare = 0.25;
  static constexpr int kBurstSteps = 64;

  /// When the next decode step may start, in seconds.
  double due_at() const { return due_at_; }
  /// No prompt wants the time, so nothing is owed either way.
  void reset(double now) { due_at_ = now; }
  void record_step(double start, double end);

 private:
  std::deque<double> recent_seconds_ = {0};  // the first step alone says too little
  double due_at_ = 0;
};

}  // namespace cleave::scheduler
