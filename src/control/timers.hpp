#pragma once

#include <algorithm>
#include <limits>

namespace cleave::control {

/// The coordinator's clock, in seconds, and the deadline of its next reconciliation. It moves only when told
/// to, so a simulation can drive it, and time in which the front end was suspended counts against nobody.
class Timers {
 public:
  double now() const { return now_; }
  void elapse(double seconds) { now_ += seconds; }

  /// Whether `time` has come. If not, this also schedules a reconciliation for then.
  bool is_due(double time) {
    if (time > now_) reconcile_by(time);
    return time <= now_;
  }

  void reconcile_by(double time) { next_reconcile_ = std::min(next_reconcile_, time); }
  void reconcile_soon() { next_reconcile_ = now_; }
  double seconds_to_reconcile() const { return std::max(next_reconcile_ - now_, 0.0); }
  /// True if a reconciliation is due. It clears the deadline, so it must ask `is_due` again for every timer.
  bool begin_reconcile() {
    if (next_reconcile_ > now_) return false;
    next_reconcile_ = std::numeric_limits<double>::infinity();
    return true;
  }

 private:
  double now_ = 0;
  double next_reconcile_ = 0;
};

}  // namespace cleave::control
