#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <prometheus/client_metric.h>

#include "base/timing.hpp"
#include "engine/engine.hpp"

namespace cleave::monitor {

enum class Outcome { stop, length, abort, error };
constexpr std::array<std::string_view, 4> kOutcomeNames = {"stop", "length", "abort", "error"};

struct DraftTotals {
  std::int64_t drafts = 0;
  std::int64_t tokens = 0;
  std::int64_t accepted_tokens = 0;
};

/// Totals over every request since the server started. Each choice of a completion is a request.
struct RequestTotals {
  using Histogram = prometheus::ClientMetric::Histogram;

  // A prompt counts as it is computed.
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::array<std::int64_t, kOutcomeNames.size()> ended{};  // by Outcome
  std::array<DraftTotals, kDrafterNames.size()> drafts;    // by DrafterKind

  Histogram first_token_seconds;
  Histogram token_gap_seconds;
  // Of the requests that ended with `stop` or `length`.
  Histogram whole_seconds;
  Histogram seconds_per_token;
  Histogram prompt_lengths;
  Histogram reply_lengths;
};

/// A completion that waits or runs, with all its choices together.
struct OpenCompletion {
  enum class Phase { prefill, decode, waiting };  // in the order that they are listed

  std::int64_t number = 0;
  Phase phase = Phase::waiting;
  double seconds = 0;  // since it was submitted
  int choices = 0;
  int ended_choices = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t generated_tokens = 0;
  double done = 0;  // the share of its prompts, and then of the tokens that it may generate
  std::optional<double> seconds_left;
};

struct OpenCompletions {
  static constexpr std::size_t kMaxListed = 12;

  std::int64_t count = 0;
  std::vector<OpenCompletion> listed;  // by phase, and then the oldest first
};

/// Passes requests on to an engine, and counts and times them. Thread-safe.
class RequestMeter {
 public:
  explicit RequestMeter(Engine& engine, std::function<Clock::time_point()> now = Clock::now);

  /// Submits the choices of one completion. Numbers rise with time.
  std::vector<RequestId> submit(std::int64_t number, std::vector<Engine::Submission> choices);
  /// The engine knows nothing of stop strings, so a request that meets one is cancelled with `Outcome::stop`.
  void cancel(RequestId id, Outcome outcome = Outcome::abort);

  RequestTotals totals() const;
  OpenCompletions open_completions() const;

 private:
  class State;

  Engine& engine_;
  std::shared_ptr<State> state_;  // shared with the listeners, which may outlive the meter
};

}  // namespace cleave::monitor
