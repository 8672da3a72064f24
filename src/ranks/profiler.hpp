#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "base/timing.hpp"
#include "protocol/messages.hpp"
#include "tensor/routing.hpp"

namespace cleave::ranks {

/// Where a rank's time and rows go, for the metrics and the trace. It reads the clock, but nothing that a
/// rank does depends on it.
class RankProfiler {
 public:
  void keep_spans(bool keeps) { keeps_spans_ = keeps; }
  /// For the start of a span.
  std::int64_t now() const { return keeps_spans_ ? clock_microseconds() : 0; }
  /// The span ends now.
  void note(Span span);

  /// Each of these accounts for the time since the one before.
  void note_work() { activity_.busy_seconds += lap(); }
  void note_wait() { activity_.waiting_seconds += lap(); }
  void note_rest() { lap(); }

  /// Pending routes count once they have come.
  void count_routes(int layer, std::shared_ptr<const Routes> routes);
  /// Moves all that it has into `status`.
  void empty_into(protocol::Status& status);

 private:
  double lap();
  void count_arrived_routes();

  bool keeps_spans_ = false;
  Clock::time_point lap_start_ = Clock::now();
  Activity activity_;
  std::vector<Span> spans_;
  std::vector<std::vector<std::int64_t>> routes_;  // by layer and expert
  std::deque<std::pair<int, std::shared_ptr<const Routes>>> uncounted_;
};

}  // namespace cleave::ranks
