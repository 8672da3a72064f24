#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include "base/timing.hpp"

namespace cleave::monitor {

inline double seconds_in(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

/// Estimates the time left of a piece of work from its recent speed, as a prefill slows with its position.
class Countdown {
 public:
  /// `done` is the share of the work, from 0 to 1.
  void record(double done, Clock::time_point now) {
    latest_ = {done, now};
    if (!std::exchange(has_begun_, true)) {
      older_ = newer_ = latest_;
    } else if (now - newer_.time >= kWindow) {
      older_ = std::exchange(newer_, latest_);
    }
  }

  double done() const { return latest_.done; }

  /// Nothing until the work has advanced. It grows while the work stands still.
  std::optional<double> seconds_left(Clock::time_point now) const {
    if (latest_.done <= older_.done) return std::nullopt;
    return (1 - latest_.done) / (latest_.done - older_.done) * seconds_in(now - older_.time);
  }

 private:
  static constexpr std::chrono::seconds kWindow{15};

  struct Sample {
    double done = 0;
    Clock::time_point time;
  };

  bool has_begun_ = false;
  Sample older_;  // one or two windows old, once the work has taken that long
  Sample newer_;
  Sample latest_;
};

}  // namespace cleave::monitor
