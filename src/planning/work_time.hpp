#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string_view>

namespace cleave::planning {

enum class Limit : std::uint8_t {
  attention_memory,
  attention_arithmetic,
  expert_memory,
  expert_arithmetic,
  link_bandwidth,
  link_latency,
};

std::string_view name_of(Limit limit);

/// A span of time, by what it is spent on.
class Time {
 public:
  Time() = default;
  Time(Limit limit, double seconds) { seconds_[static_cast<std::size_t>(limit)] = seconds; }

  double seconds() const { return std::reduce(seconds_.begin(), seconds_.end()); }
  Limit largest_part() const {
    return static_cast<Limit>(std::ranges::max_element(seconds_) - seconds_.begin());
  }

  Time& operator+=(const Time& other) {
    std::ranges::transform(seconds_, other.seconds_, seconds_.begin(), std::plus{});
    return *this;
  }
  friend Time operator+(Time time, const Time& other) { return time += other; }
  friend Time operator*(double factor, Time time) {
    for (double& part : time.seconds_) part *= factor;
    return time;
  }

 private:
  std::array<double, static_cast<std::size_t>(Limit::link_latency) + 1> seconds_{};
};

inline Time longer(const Time& first, const Time& second) {
  return first.seconds() >= second.seconds() ? first : second;
}

/// What one processor does for a layer's experts.
struct ExpertWork {
  Time certain;     // the shared expert's
  int experts = 0;  // that it holds
  Time of_expert;   // for each of those that some token chooses

  Time mean(double chance) const { return certain + experts * chance * of_expert; }
};

/// Expert imbalance: a layer waits for the processor whose experts happen to be chosen most. Returns the
/// expected seconds of that wait, if each expert is chosen with this chance.
double expected_longest(std::span<const ExpertWork> processors, double chance);

}  // namespace cleave::planning
