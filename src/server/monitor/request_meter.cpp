#include "server/monitor/request_meter.hpp"

#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include <prometheus/histogram.h>

namespace cleave::monitor {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

// One set of buckets for every latency: a tiny model takes a millisecond, and a long prompt on a CPU takes
// minutes.
Buckets latency_buckets() {
  return {0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75,
          1,     1.5,    2.5,   5,    7.5,   10,    15,   30,    60,  120,  300,  600, 1800};
}

Buckets length_buckets() {
  Buckets buckets;
  for (int decade = 1; decade <= 100'000; decade *= 10) {
    for (const int step : {1, 2, 5}) buckets.push_back(step * decade);
  }
  return buckets;
}

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

Outcome outcome_of(FinishReason finish) {
  if (finish == FinishReason::stop) return Outcome::stop;
  return finish == FinishReason::length ? Outcome::length : Outcome::error;
}

struct RequestRecord {
  std::int64_t prompt_tokens = 0;
  Clock::time_point submitted;
  Clock::time_point first_token;
  Clock::time_point last_token;
  std::int64_t generated_tokens = 0;
  std::optional<RequestId> id;  // a listener may be called before `submit` has returned it
  bool has_ended = false;
};

}  // namespace

class RequestMeter::State {
 public:
  explicit State(std::function<Clock::time_point()> now) : now_(std::move(now)) {}

  std::shared_ptr<RequestRecord> begin(const GenerationRequest& request) const {
    return std::make_shared<RequestRecord>(
        RequestRecord{.prompt_tokens = std::ssize(request.prompt), .submitted = now_()});
  }

  void set_id(const std::shared_ptr<RequestRecord>& entry, RequestId id) {
    const std::lock_guard lock(mutex_);
    if (entry->has_ended) return;
    entry->id = id;
    open_.emplace(id, entry);
  }

  void record(RequestRecord& entry, const GenerationUpdate& update) {
    const std::lock_guard lock(mutex_);
    if (entry.has_ended) return;
    const bool is_past_prompt = !update.tokens.empty() || update.finish == FinishReason::length;
    if (is_past_prompt && entry.generated_tokens == 0) {
      counts_.prompt_tokens += entry.prompt_tokens;
      counts_.cached_tokens += update.cached_tokens;
    }
    if (!update.tokens.empty()) record_tokens(entry, std::ssize(update.tokens));
    if (update.finish != FinishReason::none) end(entry, outcome_of(update.finish));
  }

  void cancel(RequestId id, Outcome outcome) {
    const std::lock_guard lock(mutex_);
    if (const auto node = open_.extract(id)) end(*node.mapped(), outcome);
  }

  RequestTotals totals() const {
    const std::lock_guard lock(mutex_);
    RequestTotals totals = counts_;
    totals.first_token_seconds = first_token_.Collect().histogram;
    totals.token_gap_seconds = token_gap_.Collect().histogram;
    totals.whole_seconds = whole_.Collect().histogram;
    totals.seconds_per_token = per_token_.Collect().histogram;
    totals.prompt_lengths = prompt_length_.Collect().histogram;
    totals.reply_lengths = reply_length_.Collect().histogram;
    return totals;
  }

 private:
  void record_tokens(RequestRecord& entry, std::int64_t count) {
    const Clock::time_point now = now_();
    if (entry.generated_tokens == 0) {
      entry.first_token = now;
      first_token_.Observe(seconds(now - entry.submitted));
    } else {
      for (std::int64_t i = 0; i < count; ++i) token_gap_.Observe(seconds(now - entry.last_token) / count);
    }
    entry.last_token = now;
    entry.generated_tokens += count;
    counts_.generated_tokens += count;
  }

  void end(RequestRecord& entry, Outcome outcome) {
    entry.has_ended = true;
    ++counts_.ended[static_cast<int>(outcome)];
    if (outcome == Outcome::stop || outcome == Outcome::length) {
      whole_.Observe(seconds(now_() - entry.submitted));
      prompt_length_.Observe(entry.prompt_tokens);
      reply_length_.Observe(entry.generated_tokens);
      if (entry.generated_tokens > 1) {
        per_token_.Observe(seconds(entry.last_token - entry.first_token) / (entry.generated_tokens - 1));
      }
    }
    if (entry.id) open_.erase(*entry.id);
  }

  std::function<Clock::time_point()> now_;
  mutable std::mutex mutex_;
  std::unordered_map<RequestId, std::shared_ptr<RequestRecord>> open_;
  RequestTotals counts_;  // without its histograms, which follow
  prometheus::Histogram first_token_{latency_buckets()};
  prometheus::Histogram token_gap_{latency_buckets()};
  prometheus::Histogram whole_{latency_buckets()};
  prometheus::Histogram per_token_{latency_buckets()};
  prometheus::Histogram prompt_length_{length_buckets()};
  prometheus::Histogram reply_length_{length_buckets()};
};

RequestMeter::RequestMeter(Engine& engine, std::function<Clock::time_point()> now)
    : engine_(engine), state_(std::make_shared<State>(std::move(now))) {}

RequestId RequestMeter::submit(const GenerationRequest& request, Engine::Listener listener) {
  const std::shared_ptr<RequestRecord> entry = state_->begin(request);
  const RequestId id = engine_.submit(
      request, [state = state_, entry, listener = std::move(listener)](GenerationUpdate update) {
        state->record(*entry, update);
        listener(std::move(update));
      });
  state_->set_id(entry, id);
  return id;
}

void RequestMeter::cancel(RequestId id, Outcome outcome) {
  state_->cancel(id, outcome);
  engine_.cancel(id);
}

RequestTotals RequestMeter::totals() const { return state_->totals(); }

}  // namespace cleave::monitor
