#include "server/monitor/request_meter.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include <prometheus/histogram.h>

#include "server/monitor/countdown.hpp"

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

Outcome outcome_of(FinishReason finish) {
  if (finish == FinishReason::stop) return Outcome::stop;
  return finish == FinishReason::length ? Outcome::length : Outcome::error;
}

struct CompletionRecord {
  OpenCompletion shown;
  Clock::time_point submitted;
  std::int64_t counted_prompt_tokens = 0;
  std::int64_t max_tokens = 0;
  std::int64_t settled_tokens = 0;  // of `max_tokens`: generated, or given up by a choice that has ended
  Countdown countdown;

  void advance(OpenCompletion::Phase phase, std::int64_t done, std::int64_t total, Clock::time_point now) {
    if (shown.phase == OpenCompletion::Phase::decode && phase != shown.phase) return;
    if (std::exchange(shown.phase, phase) != phase) countdown = {};
    countdown.record(static_cast<double>(done) / total, now);
  }
};

struct RequestRecord {
  std::int64_t completion = 0;  // its number
  std::int64_t prompt_tokens = 0;
  std::int64_t max_tokens = 0;
  std::int64_t counted_prompt_tokens = 0;
  std::int64_t counted_cached_tokens = 0;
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

  std::shared_ptr<RequestRecord> begin(std::int64_t number, const GenerationRequest& request) {
    const RequestRecord entry{.completion = number,
                              .prompt_tokens = std::ssize(request.prompt),
                              .max_tokens = request.max_tokens,
                              .submitted = now_()};
    const std::lock_guard lock(mutex_);
    CompletionRecord& completion = completions_[number];
    completion.submitted = entry.submitted;
    completion.max_tokens += entry.max_tokens;
    completion.shown.number = number;
    completion.shown.prompt_tokens += entry.prompt_tokens;
    ++completion.shown.choices;
    return std::make_shared<RequestRecord>(entry);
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
    if (entry.generated_tokens == 0 && (is_past_prompt || update.prefilled_tokens))
      record_prefill(entry, update.prefilled_tokens.value_or(entry.prompt_tokens), update.cached_tokens);
    if (!update.tokens.empty()) record_tokens(entry, std::ssize(update.tokens));
    if (update.draft) {
      DraftTotals& totals = counts_.drafts[static_cast<int>(update.draft->drafter)];
      ++totals.drafts;
      totals.tokens += update.draft->tokens;
      totals.accepted_tokens += update.draft->accepted;
    }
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

  OpenCompletions open_completions() const {
    using enum OpenCompletion::Phase;
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = now_();
    OpenCompletions open{.count = std::ssize(completions_)};
    for (const auto phase : {prefill, decode, waiting}) {
      for (const auto& [number, completion] : completions_) {
        if (open.listed.size() == OpenCompletions::kMaxListed) return open;
        if (completion.shown.phase != phase) continue;
        OpenCompletion& shown = open.listed.emplace_back(completion.shown);
        shown.seconds = seconds_in(now - completion.submitted);
        shown.done = completion.countdown.done();
        shown.seconds_left = completion.countdown.seconds_left(now);
      }
    }
    return open;
  }

 private:
  // Cached tokens are spread over the prefill. Counted at once, they would show in the counters that need no
  // key, and in the progress of another key's request.
  void record_prefill(RequestRecord& entry, std::int64_t prefilled, std::int64_t cached) {
    const std::int64_t computed = prefilled - cached;
    const std::int64_t uncached = entry.prompt_tokens - cached;
    const std::int64_t spread = computed < uncached ? cached * computed / uncached : cached;
    const std::int64_t gain = computed + spread - entry.counted_prompt_tokens;
    entry.counted_prompt_tokens += gain;
    counts_.prompt_tokens += gain;
    counts_.cached_tokens += spread - std::exchange(entry.counted_cached_tokens, spread);
    CompletionRecord& completion = completions_.at(entry.completion);
    completion.counted_prompt_tokens += gain;
    completion.advance(OpenCompletion::Phase::prefill, completion.counted_prompt_tokens,
                       completion.shown.prompt_tokens, now_());
  }

  CompletionRecord& settle(const RequestRecord& entry, std::int64_t tokens) {
    CompletionRecord& completion = completions_.at(entry.completion);
    completion.settled_tokens += tokens;
    if (entry.generated_tokens > 0)
      completion.advance(OpenCompletion::Phase::decode, completion.settled_tokens, completion.max_tokens,
                         now_());
    return completion;
  }

  void record_tokens(RequestRecord& entry, std::int64_t count) {
    const Clock::time_point now = now_();
    if (entry.generated_tokens == 0) {
      entry.first_token = now;
      first_token_.Observe(seconds_in(now - entry.submitted));
    } else {
      for (std::int64_t i = 0; i < count; ++i) token_gap_.Observe(seconds_in(now - entry.last_token) / count);
    }
    entry.last_token = now;
    entry.generated_tokens += count;
    counts_.generated_tokens += count;
    settle(entry, count).shown.generated_tokens += count;
  }

  void end(RequestRecord& entry, Outcome outcome) {
    entry.has_ended = true;
    ++counts_.ended[static_cast<int>(outcome)];
    if (outcome == Outcome::stop || outcome == Outcome::length) {
      whole_.Observe(seconds_in(now_() - entry.submitted));
      prompt_length_.Observe(entry.prompt_tokens);
      reply_length_.Observe(entry.generated_tokens);
      if (entry.generated_tokens > 1) {
        per_token_.Observe(seconds_in(entry.last_token - entry.first_token) / (entry.generated_tokens - 1));
      }
    }
    OpenCompletion& completion = settle(entry, entry.max_tokens - entry.generated_tokens).shown;
    if (++completion.ended_choices == completion.choices) completions_.erase(entry.completion);
    if (entry.id) open_.erase(*entry.id);
  }

  std::function<Clock::time_point()> now_;
  mutable std::mutex mutex_;
  std::unordered_map<RequestId, std::shared_ptr<RequestRecord>> open_;
  std::map<std::int64_t, CompletionRecord> completions_;  // by number
  RequestTotals counts_;                                  // without its histograms, which follow
  prometheus::Histogram first_token_{latency_buckets()};
  prometheus::Histogram token_gap_{latency_buckets()};
  prometheus::Histogram whole_{latency_buckets()};
  prometheus::Histogram per_token_{latency_buckets()};
  prometheus::Histogram prompt_length_{length_buckets()};
  prometheus::Histogram reply_length_{length_buckets()};
};

RequestMeter::RequestMeter(Engine& engine, std::function<Clock::time_point()> now)
    : engine_(engine), state_(std::make_shared<State>(std::move(now))) {}

std::vector<RequestId> RequestMeter::submit(std::int64_t number, std::vector<Engine::Submission> choices) {
  std::vector<std::shared_ptr<RequestRecord>> entries;
  for (Engine::Submission& choice : choices) {
    entries.push_back(state_->begin(number, choice.request));
    choice.listener = [state = state_, entry = entries.back(),
                       listener = std::move(choice.listener)](GenerationUpdate update) {
      state->record(*entry, update);
      listener(std::move(update));
    };
  }
  std::vector<RequestId> ids = engine_.submit_batch(std::move(choices));
  for (std::size_t i = 0; i < ids.size(); ++i) state_->set_id(entries[i], ids[i]);
  return ids;
}

void RequestMeter::cancel(RequestId id, Outcome outcome) {
  state_->cancel(id, outcome);
  engine_.cancel(id);
}

RequestTotals RequestMeter::totals() const { return state_->totals(); }

OpenCompletions RequestMeter::open_completions() const { return state_->open_completions(); }

}  // namespace cleave::monitor
