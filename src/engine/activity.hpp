#pragma once

#include <cstdint>

namespace cleave::inline engine {

/// What a rank has done, and what it has in hand.
struct Activity {
  double busy_seconds = 0;
  double waiting_seconds = 0;   // for other ranks, in the middle of a step; the rest is idle
  std::int64_t sent_bytes = 0;  // of the exchange
  std::int64_t received_bytes = 0;

  // Of the first rank of a replica.
  int running_requests = 0;
  int waiting_requests = 0;
  double cache_use = 0;  // the share of the pages that requests hold
  std::int64_t preemptions = 0;

  std::int64_t resident_routes = 0;  // that an attention rank's resident experts served

  /// Adds up what has been done, and takes over what is in hand.
  void extend(Activity later) {
    later.busy_seconds += busy_seconds;
    later.waiting_seconds += waiting_seconds;
    later.sent_bytes += sent_bytes;
    later.received_bytes += received_bytes;
    later.preemptions += preemptions;
    later.resident_routes += resident_routes;
    *this = later;
  }
};

struct ExpertUse {
  int layer = 0;
  int expert = 0;
  std::int64_t routes = 0;
};

/// A piece of a rank's time, for a trace.
struct Span {
  enum class Kind { attention, dispatch, combine, away, experts, sampling };

  Kind kind = Kind::attention;
  int layer = 0;
  int ubatch = 0;
  int rows = 0;
  std::int64_t start_microseconds = 0;  // on the rank's clock
  std::int64_t end_microseconds = 0;
};

}  // namespace cleave::inline engine
