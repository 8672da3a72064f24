#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "base/log.hpp"
#include "checkpoint/hub/errors.hpp"

namespace cleave::hub {

/// How long the pauses between the tries of one request may last in all.
struct Patience {
  std::chrono::seconds with_outage{};
  std::chrono::seconds with_rate_limit{};
};

/// Someone without a network should hear of it soon, but an hour's download should outlast a router's
/// restart. The hub counts requests in windows of five minutes.
constexpr std::chrono::seconds kBriefWait{4};
constexpr std::chrono::seconds kLongWait = std::chrono::minutes(15);

/// Ever longer pauses, and none shorter than the server asks for.
class Backoff {
 public:
  using Pause = std::chrono::milliseconds;

  explicit Backoff(Patience patience)
      : outage_{patience.with_outage}, rate_limit_{patience.with_rate_limit} {}

  /// Nothing if it is time to give up.
  std::optional<Pause> pause_after(const Interrupted& error) {
    constexpr Pause kLongestStep = std::chrono::seconds(30);
    Budget& budget = error.asked_wait ? rate_limit_ : outage_;
    const Pause pause = std::max<Pause>(budget.step, error.asked_wait.value_or(std::chrono::seconds(0)));
    if (pause > budget.left) return std::nullopt;
    budget = {budget.left - pause, std::min(2 * budget.step, kLongestStep)};
    return pause;
  }

 private:
  struct Budget {
    Pause left;
    Pause step{250};
  };

  Budget outage_, rate_limit_;
};

/// Calls `attempt` again each time that it is Interrupted, until `patience` runs out.
template <typename Attempt>
auto with_retries(Patience patience, Attempt attempt) {
  for (Backoff backoff(patience);;) {
    try {
      return attempt();
    } catch (const Interrupted& error) {
      const std::optional<Backoff::Pause> pause = backoff.pause_after(error);
      if (!pause) throw;
      log::warning("{}; trying again in {:g} s", error.what(), std::chrono::duration<double>(*pause).count());
      std::this_thread::sleep_for(*pause);
    }
  }
}

}  // namespace cleave::hub
