#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/timing.hpp"

namespace cleave::monitor {

/// What the log says of one HTTP request. No part of it is a client's text.
struct LogEntry {
  static constexpr int kClientLeft = 499;  // nginx's status for it

  struct Generation {
    int choices = 0;
    std::int64_t prompt_tokens = 0;
    std::int64_t cached_tokens = 0;
    std::int64_t completion_tokens = 0;
    std::optional<Clock::time_point> began;
    std::optional<Clock::time_point> first_token;
  };

  std::int64_t number = 0;  // which the status page shows too
  std::string_view route;   // a literal
  Clock::time_point arrived;
  std::optional<Generation> generation;  // unless it was refused

  std::string line(int status, Clock::time_point now) const;
};

/// Writes a line for each request, on a thread of its own. While standard error takes nothing, lines pile up
/// to a limit, and then are dropped and counted. Thread-safe.
class RequestLog {
 public:
  explicit RequestLog(bool is_enabled);
  /// Writes the lines that standard error still takes.
  ~RequestLog();

  /// The entry of a request that has just arrived.
  LogEntry begin(std::string_view route) {
    return {.number = ++last_number_, .route = route, .arrived = Clock::now()};
  }
  /// For a stream that fails, `status` is that of its error.
  void write(const LogEntry& entry, int status);

 private:
  struct Thread;

  bool await_room() const;

  std::atomic<std::int64_t> last_number_ = 0;
  std::atomic<int> waiting_ = 0;
  std::atomic<std::int64_t> dropped_ = 0;
  std::atomic<bool> is_closing_ = false;
  std::unique_ptr<Thread> thread_;  // null if the log is off
};

}  // namespace cleave::monitor
