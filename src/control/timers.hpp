#pragma once

#include <algorithm>
#include <limits>

namespace cleave::control {

/// The front end's time, in seconds, and when it must next look over the cluster. It moves only when told, so
/// a simulation can drive it, and time in which the front end was itself suspended counts against nobody.
class Timers {
 public:
  double now() const { return now_; }
  void elapse(double seconds) { now_ += seconds; }

  /// If `time` is still to come, there will be a review then.
  bool is_due(double time) {
    if (time > now_) review_by(time);
    return time <= now_;
  }

  void review_by(double time) { next_review_ = std::min(next_review_, time); }
  void review_soon() { next_review_ = now_; }
  double seconds_to_review() const { return std::max(next_review_ - now_, 0.0); }
  /// True if a review is due. That review must ask again about every time that it cares for.
  bool begin_review() {
    if (next_review_ > now_) return false;
    next_review_ = std::numeric_limits<double>::infinity();
    return true;
  }

 private:
  double now_ = 0;
  double next_review_ = 0;
};

}  // namespace cleave::control
