#include "server/monitor/request_log.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <poll.h>
#include <unistd.h>

#include "base/log.hpp"
#include "server/monitor/countdown.hpp"

namespace cleave::monitor {
namespace {

constexpr int kMaxWaitingLines = 16384;
constexpr int kPollMilliseconds = 100;

}  // namespace

std::string LogEntry::line(int status, Clock::time_point now) const {
  std::string text = fmt::format("request={} route={} status={}", number, route, status);
  const auto add_time = [&](std::string_view name, std::optional<Clock::time_point> time) {
    if (time) text += fmt::format(" {}={:.3f}", name, seconds_in(*time - arrived));
  };
  if (generation) {
    text +=
        fmt::format(" choices={} prompt_tokens={} cached_tokens={} completion_tokens={}", generation->choices,
                    generation->prompt_tokens, generation->cached_tokens, generation->completion_tokens);
    add_time("queue_s", generation->began);
    add_time("first_token_s", generation->first_token);
  }
  add_time("total_s", now);
  return text;
}

struct RequestLog::Thread {
  boost::asio::thread_pool pool{1};
};

RequestLog::RequestLog(bool is_enabled) : thread_(is_enabled ? std::make_unique<Thread>() : nullptr) {}

RequestLog::~RequestLog() {
  is_closing_ = true;
  if (thread_) thread_->pool.join();
}

void RequestLog::write(const LogEntry& entry, int status) {
  if (!thread_) return;
  if (waiting_ >= kMaxWaitingLines) return static_cast<void>(++dropped_);
  ++waiting_;
  boost::asio::post(thread_->pool, [this, entry, status, now = Clock::now()] {
    if (await_room()) log::write(log::Level::info, entry.line(status, now));
    if (--waiting_ > 0 || dropped_ == 0 || !await_room()) return;
    log::warning("left {} requests out of the log, as standard error was blocked", dropped_.exchange(0));
  });
}

// A blocked write would hold the log's lock, and so stop every thread that logs. A pipe that `poll` calls
// full still has nearly a page free, which is left for their warnings.
bool RequestLog::await_room() const {
  pollfd output{STDERR_FILENO, POLLOUT, 0};
  while (::poll(&output, 1, is_closing_ ? 0 : kPollMilliseconds) <= 0) {
    if (is_closing_) return false;
  }
  return output.revents == POLLOUT;
}

}  // namespace cleave::monitor
