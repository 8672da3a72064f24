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

/// Records where a rank's time and routes go, for the metrics and the trace. It reads the clock, but nothing
/// that a rank does depends on it.
class RankProfiler {
 public:
  void set_tracing(bool is_tracing) { is_tracing_ = is_tracing; }
  /// For the start of a span.
  std::int64_t now() const { return is_tracing_ ? clock_microseconds() : 0; }
  /// The span ends now.
  void record(Span span);

  /// Each of these accounts for the time since the one before.
  void record_work() { activity_.busy_seconds += lap(); }
  void record_pause(bool is_mid_step) {
    const double seconds = lap();
    if (is_mid_step) activity_.waiting_seconds += seconds;
  }

  /// Routes that are still on a GPU are counted when they reach the host.
  void count_routes(int layer, std::shared_ptr<const Routes> routes);
  /// Moves all that it has into `status`.
  void flush(protocol::Status& status);

 private:
  double lap();
  void count_arrived_routes();

  bool is_tracing_ = false;
  Clock::time_point lap_start_ = Clock::now();
  Activity activity_;
  std::vector<Span> spans_;
  std::vector<std::vector<std::int64_t>> routes_;  // by layer and expert
  std::deque<std::pair<int, std::shared_ptr<const Routes>>> uncounted_;
};

}  // namespace cleave::ranks
