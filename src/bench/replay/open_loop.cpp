#include "bench/replay/open_loop.hpp"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <memory>
#include <utility>

#include <fmt/core.h>
#include <unistd.h>

#include "base/timing.hpp"

namespace cleave::replay {
namespace {

// Bodies are written ahead, so that a burst leaves together, but a long trace's would not all fit in memory.
constexpr std::size_t kBytesAhead = std::size_t{64} << 20;

class OpenLoop {
 public:
  OpenLoop(HttpPool& pool, const std::vector<Arrival>& arrivals, const RequestWriter& writer)
      : pool_(pool), arrivals_(arrivals), writer_(writer) {
    results_.reserve(arrivals.size());  // readers point into it
  }

  std::vector<Result> run() {
    while (can_write_ahead()) write_next();
    started_ = Clock::now();
    // One piece of work in each turn, so that no reply waits long for its time to be taken.
    while (!pool_.is_interrupted() && (has_unsent() || pool_.open_calls() > 0)) {
      if (has_unsent() && next_due() <= now()) {
        send_next();
      } else if (can_write_ahead()) {
        write_next();
      }
      if (now() >= next_progress_) show_progress();
      const double until = has_unsent() ? std::min(next_due(), next_progress_) : next_progress_;
      pool_.wait(can_write_ahead() || ended() == arrivals_.size() ? 0 : until - now());
    }
    for (Result& result : results_) {
      if (result.fate == Fate::open) result.ended = now();  // or a stalled server would look fast
    }
    show_progress();
    if (on_terminal_) std::fputc('\n', stderr);
    return std::move(results_);
  }

 private:
  double now() const { return microseconds_since(started_) / 1e6; }
  std::size_t ended() const { return completed_ + failed_; }
  bool has_unsent() const { return results_.size() < arrivals_.size(); }
  double next_due() const { return arrivals_[results_.size()].seconds; }

  bool can_write_ahead() const {
    return results_.size() + bodies_.size() < arrivals_.size() && bytes_ahead_ < kBytesAhead;
  }

  void write_next() {
    const std::size_t index = results_.size() + bodies_.size();
    bytes_ahead_ += bodies_.emplace_back(writer_.body(arrivals_[index], index)).size();
  }

  void send_next() {
    if (bodies_.empty()) write_next();
    std::string body = std::move(bodies_.front());
    bodies_.pop_front();
    bytes_ahead_ -= body.size();

    const Arrival& arrival = arrivals_[results_.size()];
    Result& result = results_.emplace_back(
        Result{.due = arrival.seconds, .sent = now(), .input_tokens = arrival.input_tokens});
    const auto reader = std::make_shared<ReplyReader>(result);
    pool_.start({"/completions", std::move(body),
                 [this, reader](long status, std::string_view bytes) { reader->read(status, bytes, now()); },
                 [this, reader, &result](long status, const std::string& failure) {
                   reader->end(status, failure, now());
                   ++(result.fate == Fate::completed ? completed_ : failed_);
                 }});
  }

  void show_progress() {
    const std::string line =
        fmt::format("{:.0f} s: {} of {} sent, {} open, {} completed, {} failed", now(), results_.size(),
                    arrivals_.size(), pool_.open_calls(), completed_, failed_);
    std::fputs((on_terminal_ ? fmt::format("\r{}\033[K", line) : line + "\n").c_str(), stderr);
    next_progress_ = now() + (on_terminal_ ? 0.25 : 10);
  }

  HttpPool& pool_;
  const std::vector<Arrival>& arrivals_;
  const RequestWriter& writer_;
  std::deque<std::string> bodies_;
  std::size_t bytes_ahead_ = 0;
  std::vector<Result> results_;
  std::size_t completed_ = 0;
  std::size_t failed_ = 0;
  Clock::time_point started_;
  double next_progress_ = 0;
  bool on_terminal_ = ::isatty(STDERR_FILENO) == 1;
};

}  // namespace

std::vector<Result> run_open_loop(HttpPool& pool, const std::vector<Arrival>& arrivals,
                                  const RequestWriter& writer) {
  return OpenLoop(pool, arrivals, writer).run();
}

}  // namespace cleave::replay
