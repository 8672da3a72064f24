#pragma once

#include <cstdint>

#include "base/step_kind.hpp"

namespace cleave::inline engine {

/// A rank's counters and gauges, for the metrics.
struct Activity {
  double busy_seconds = 0;
  double waiting_seconds = 0;   // for other ranks, in mid-step; all other time is idle
  std::int64_t sent_bytes = 0;  // of the exchange
  std::int64_t received_bytes = 0;

  // Only a replica's leader has these.
  int running_requests = 0;
  int waiting_requests = 0;
  double cache_use = 0;  // the share of the pages that requests hold
  std::int64_t preemptions = 0;
  std::int64_t restored_tokens = 0;  // from the disk cache

  std::int64_t resident_routes = 0;  // that an attention rank's resident experts served

  /// Adds the counters of `later` to ours, and takes its gauges.
  void extend(Activity later) {
    later.busy_seconds += busy_seconds;
    later.waiting_seconds += waiting_seconds;
    later.sent_bytes += sent_bytes;
    later.received_bytes += received_bytes;
    later.preemptions += preemptions;
    later.restored_tokens += restored_tokens;
    later.resident_routes += resident_routes;
    *this = later;
  }
};

struct ExpertUse {
  int layer = 0;
  int expert = 0;
  std::int64_t routes = 0;
};

/// An interval of a rank's time, for the trace. `away` is a micro-batch's time with the experts.
struct Span {
  enum class Kind { attention, dispatch, combine, away, experts, sampling };

  Kind kind = Kind::attention;
  int layer = 0;
  int ubatch = 0;
  int rows = 0;
  std::int64_t start_microseconds = 0;  // on the rank's clock
  std::int64_t end_microseconds = 0;
  StepKind step = StepKind::prefill;  // of an attention rank
};

}  // namespace cleave::inline engine
