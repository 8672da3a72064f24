#pragma once

#include <algorithm>
#include <cmath>

namespace cleave::control {

/// Exponential backoff for the restarts of one rank, and the count that --max-restarts limits.
class RestartBackoff {
 public:
  /// `has_served` if it got any work done.
  void record_loss(double now, double seconds_in_service, bool has_served) {
    constexpr double kLongLifeSeconds = 10;
    constexpr double kFirstBackoffSeconds = 0.1;
    constexpr double kMaxBackoffSeconds = 5;
    const bool was_long_lived = seconds_in_service >= kLongLifeSeconds;
    short_lives_ = was_long_lived ? 1 : short_lives_ + 1;
    crashes_ = was_long_lived || has_served ? 1 : crashes_ + 1;
    const double backoff =
        short_lives_ == 1 ? 0 : std::ldexp(kFirstBackoffSeconds, std::min(short_lives_, 64) - 2);
    due_at_ = now + std::min(backoff, kMaxBackoffSeconds);
  }

  /// The losses so far have been traced to a request.
  void reset_backoff() { crashes_ = 0; }

  double due_at() const { return due_at_; }
  bool exceeds(int max_restarts) const { return crashes_ > max_restarts; }

 private:
  int short_lives_ = 0;
  int crashes_ = 0;  // in a row, with no work done in between
  double due_at_ = 0;
};

}  // namespace cleave::control
