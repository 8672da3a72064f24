#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include <poll.h>

#include "base/timing.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::host {

/// The poll and the clock of an event loop that sends heartbeats and times out silent peers.
class HeartbeatClock {
 public:
  explicit HeartbeatClock(double rank_timeout_seconds)
      : period_seconds_(protocol::heartbeat_period_seconds(rank_timeout_seconds)) {}

  /// Polls for one heartbeat period at most. Returns the seconds since the last call, capped at a period, so
  /// that time in which we were busy or suspended (Ctrl-Z) does not count as a peer's silence.
  double wait(std::vector<pollfd>& watched, double max_seconds = 1) {
    ::poll(watched.data(), watched.size(),
           static_cast<int>(std::min(max_seconds, period_seconds_) * 1000) + 1);
    const double seconds =
        std::min(microseconds_since(std::exchange(last_wakeup_, Clock::now())) / 1e6, period_seconds_);
    seconds_since_beat_ += seconds;
    return seconds;
  }

  /// Whether a heartbeat is due, which is true once in each period.
  bool take_beat() {
    if (seconds_since_beat_ < period_seconds_) return false;
    seconds_since_beat_ = 0;
    return true;
  }

 private:
  double period_seconds_;
  double seconds_since_beat_ = 0;
  Clock::time_point last_wakeup_ = Clock::now();
};

}  // namespace cleave::host
