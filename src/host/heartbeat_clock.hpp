#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include <poll.h>

#include "base/timing.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::host {

/// The clock of a loop that sends heartbeats and listens for those of others.
class HeartbeatClock {
 public:
  explicit HeartbeatClock(double rank_timeout_seconds)
      : period_seconds_(protocol::heartbeat_period_seconds(rank_timeout_seconds)) {}

  /// Sleeps for a period at most. Returns the seconds since the last call, but never more than a period: time
  /// in which we were busy or suspended ourselves, as by Ctrl-Z, is not held against others.
  double wait(std::vector<pollfd>& watched, double max_seconds = 1) {
    ::poll(watched.data(), watched.size(),
           static_cast<int>(std::min(max_seconds, period_seconds_) * 1000) + 1);
    const double seconds =
        std::min(microseconds_since(std::exchange(woken_, Clock::now())) / 1e6, period_seconds_);
    seconds_since_beat_ += seconds;
    return seconds;
  }

  /// True once in each period.
  bool take_beat() {
    if (seconds_since_beat_ < period_seconds_) return false;
    seconds_since_beat_ = 0;
    return true;
  }

 private:
  double period_seconds_;
  double seconds_since_beat_ = 0;
  Clock::time_point woken_ = Clock::now();
};

}  // namespace cleave::host
