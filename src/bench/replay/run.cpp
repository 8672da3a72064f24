#include "bench/replay/run.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <memory>
#include <utility>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/timing.hpp"
#include "bench/replay/reply_reader.hpp"

namespace cleave::replay {
namespace {

// The first is past the special and byte tokens of the usual vocabularies. The others are for test models.
constexpr std::array<TokenRange, 3> kUsualRanges = {{{1300, 3999}, {300, 499}, {10, 99}}};

void call_and_wait(HttpPool& pool, HttpCall call) {
  pool.start(std::move(call));
  while (pool.open_calls() > 0) {
    pool.wait(1);
    if (pool.is_interrupted()) throw Error("interrupted before the run began");
  }
}

[[noreturn]] void throw_with_advice(const std::string& url, const Result& result) {
  const char* advice = "";
  if (result.status == 0) advice = "; start the server, or give its address with --base-url";
  if (result.status == 401 || result.status == 403) advice = "; give the key with --api-key";
  if (result.status == 404) advice = "; check --base-url and --model";
  throw Error("{}: {}{}{}{}", url, result.cause, result.detail.empty() ? "" : ": ", result.detail, advice);
}

Result complete(HttpPool& pool, std::string body) {
  Result result;
  ReplyReader reader(result);
  call_and_wait(pool, {"/completions", std::move(body),
                       [&](long status, std::string_view bytes) { reader.read(status, bytes, 0); },
                       [&](long status, const std::string& failure) { reader.end(status, failure, 0); }});
  return result;
}

/// The first model that /v1/models lists.
std::string find_model(HttpPool& pool, const BaseUrl& url) {
  const std::string models_url = url.shown + "/models";
  std::string body;
  Result result;
  call_and_wait(pool, {"/models", std::nullopt, [&](long, std::string_view bytes) { body += bytes; },
                       [&](long status, const std::string& failure) {
                         result = {.status = status, .cause = failure};
                       }});
  if (result.cause.empty() && result.status != 200) {
    result.cause = fmt::format("HTTP {}", result.status);
    result.detail = error_message(body);
  }
  if (!result.cause.empty()) throw_with_advice(models_url, result);

  const Json list = parse_json(body, "the answer of " + models_url);
  const Json::json_pointer first("/data/0/id");
  if (!list.contains(first) || !list[first].is_string())
    throw Error("{} lists no model; name one with --model", models_url);
  return list[first];
}

/// Sends `count` short requests, one at a time, and returns the range of ids to use. No API gives the size of
/// the vocabulary, so without `chosen` it tries ever lower ranges.
TokenRange warm_up(HttpPool& pool, const BaseUrl& url, RequestOptions options,
                   std::optional<TokenRange> chosen, int count) {
  std::size_t range = 0;
  std::optional<Result> first_refusal;
  options.token_ids = chosen.value_or(kUsualRanges[range]);
  for (int done = 0; done < count;) {
    const Result result = complete(pool, RequestWriter(options, {}).warm_up_body());
    if (result.outcome == Outcome::completed) {
      ++done;
    } else if (result.status == 400 && !chosen && !options.as_text && ++range < kUsualRanges.size()) {
      first_refusal = first_refusal.value_or(result);
      options.token_ids = kUsualRanges[range];
    } else {
      throw_with_advice(url.shown + "/completions", result);
    }
  }
  if (first_refusal) {
    log::info("using token ids {} to {}, as higher ones were refused: {}", options.token_ids.first,
              options.token_ids.last, first_refusal->detail);
  }
  return options.token_ids;
}

// Bodies are written ahead, so that a burst leaves together, but a long trace's would not all fit in memory.
constexpr std::size_t kMaxBytesAhead = std::size_t{64} << 20;

/// Sends each request at its time, whether or not earlier ones have finished, and shows progress on standard
/// error.
class OpenLoop {
 public:
  OpenLoop(HttpPool& pool, const std::vector<Arrival>& arrivals, const RequestWriter& writer)
      : pool_(pool), arrivals_(arrivals), writer_(writer) {
    results_.reserve(arrivals.size());  // readers point into it
  }

  /// A result for each request that was sent. After an interrupt some are open, and the pool is unusable.
  std::vector<Result> run() {
    while (can_write_ahead()) write_next();
    started_ = Clock::now();
    // Each iteration sends or writes one request at most, so that replies are timestamped promptly.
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
      if (result.outcome == Outcome::open) result.ended = now();  // or a stalled server would look fast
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
    return results_.size() + bodies_.size() < arrivals_.size() && bytes_ahead_ < kMaxBytesAhead;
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
                   ++(result.outcome == Outcome::completed ? completed_ : failed_);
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

Report run(const RunOptions& options, std::vector<Arrival> arrivals, int interrupt_descriptor) {
  const BaseUrl& url = options.target.url;
  Report report{url.shown, options.workload, options.requests, options.slo, std::move(arrivals)};
  RequestOptions& requests = report.requests;
  HttpPool pool(options.target, interrupt_descriptor);
  if (requests.model.empty()) requests.model = find_model(pool, url);
  requests.token_ids = warm_up(pool, url, requests, options.token_ids, options.warm_ups);

  log::info("sending {} requests over {:.1f} s to {}", report.arrivals.size(), report.arrivals.back().seconds,
            url.shown);
  const RequestWriter writer(requests, options.workload);
  report.results = OpenLoop(pool, report.arrivals, writer).run();
  report.summary = summarize(report.results, options.slo);
  return report;
}

}  // namespace cleave::replay
