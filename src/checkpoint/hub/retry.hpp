#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "base/log.hpp"
#include "checkpoint/hub/errors.hpp"

namespace cleave::hub {

/// The total time that one request may spend waiting between retries, for each kind of failure.
struct RetryBudget {
  std::chrono::seconds outage{};
  std::chrono::seconds rate_limit{};
};

/// A user without a network should get the error soon, but an hour's download should survive a router's
/// restart. The hub's rate limit windows last five minutes.
constexpr std::chrono::seconds kBriefWait{4};
constexpr std::chrono::seconds kLongWait = std::chrono::minutes(15);

/// Exponential backoff, never shorter than the server asks for.
class Backoff {
 public:
  using Pause = std::chrono::milliseconds;

  explicit Backoff(RetryBudget retry_budget)
      : outage_{retry_budget.outage}, rate_limit_{retry_budget.rate_limit} {}

  /// Nothing if it is time to give up.
  std::optional<Pause> pause_after(const TransientError& error) {
    constexpr Pause kMaxStep = std::chrono::seconds(30);
    Budget& budget = error.asked_wait ? rate_limit_ : outage_;
    const Pause pause = std::max<Pause>(budget.step, error.asked_wait.value_or(std::chrono::seconds(0)));
    if (pause > budget.left) return std::nullopt;
    budget = {budget.left - pause, std::min(2 * budget.step, kMaxStep)};
    return pause;
  }

 private:
  struct Budget {
    Pause left;
    Pause step{250};
  };

  Budget outage_, rate_limit_;
};

/// Retries `attempt` whenever it throws TransientError, until `retry_budget` runs out.
template <typename Attempt>
auto with_retries(RetryBudget retry_budget, Attempt attempt) {
  for (Backoff backoff(retry_budget);;) {
    try {
      return attempt();
    } catch (const TransientError& error) {
      const std::optional<Backoff::Pause> pause = backoff.pause_after(error);
      if (!pause) throw;
      log::warning("{}; trying again in {:g} s", error.what(), std::chrono::duration<double>(*pause).count());
      std::this_thread::sleep_for(*pause);
    }
  }
}

}  // namespace cleave::hub
