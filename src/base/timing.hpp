#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <vector>

namespace cleave::inline base {

/// Monotonic, and comparable between the processes of one machine.
using Clock = std::chrono::steady_clock;

inline double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

inline std::int64_t clock_microseconds() {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now().time_since_epoch()).count();
}

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return std::midpoint(samples[(samples.size() - 1) / 2], samples[samples.size() / 2]);
}

/// The median time of `run()`, over `rounds` calls.
template <typename Run>
double median_microseconds(int rounds, const Run& run) {
  std::vector<double> samples(rounds);
  for (double& sample : samples) {
    const Clock::time_point start = Clock::now();
    run();
    sample = microseconds_since(start);
  }
  return median(samples);
}

}  // namespace cleave::inline base
