#pragma once

#include <algorithm>
#include <cmath>

namespace cleave::control {

/// When a rank that was lost starts again, and whether it does.
class RestartBackoff {
 public:
  /// `has_served` if it got any work done.
  void note_loss(double now, double seconds_in_service, bool has_served) {
    constexpr double kLongLifeSeconds = 10;
    constexpr double kFirstPauseSeconds = 0.1;
    constexpr double kLongestPauseSeconds = 5;
    const bool was_long_lived = seconds_in_service >= kLongLifeSeconds;
    short_lives_ = was_long_lived ? 1 : short_lives_ + 1;
    fruitless_ = was_long_lived || has_served ? 1 : fruitless_ + 1;
    const double pause =
        short_lives_ == 1 ? 0 : std::ldexp(kFirstPauseSeconds, std::min(short_lives_, 64) - 2);
    due_at_ = now + std::min(pause, kLongestPauseSeconds);
  }

  /// The losses so far have been traced to a request.
  void reset_backoff() { fruitless_ = 0; }

  double due_at() const { return due_at_; }
  bool exceeds(int max_restarts) const { return fruitless_ > max_restarts; }

 private:
  int short_lives_ = 0;
  int fruitless_ = 0;  // losses in a row
  double due_at_ = 0;
};

}  // namespace cleave::control
