#include "bench/replay/workload.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "bench/replay/trace_file.hpp"

namespace cleave::replay {
namespace {

constexpr int kDefaultCount = 100;
constexpr double kDefaultRequestsPerSecond = 1;
constexpr int kDefaultInputTokens = 512;
constexpr int kDefaultOutputTokens = 128;

// Not std::exponential_distribution, whose values for a seed differ between standard libraries.
std::vector<Arrival> sample_poisson(const WorkloadOptions& options) {
  const double rate = options.requests_per_second.value_or(kDefaultRequestsPerSecond);
  std::vector<Arrival> arrivals(options.count.value_or(kDefaultCount),
                                {.input_tokens = kDefaultInputTokens, .output_tokens = kDefaultOutputTokens});
  for (std::size_t i = 1; i < arrivals.size(); ++i) {
    const double uniform = static_cast<double>(random_bits(options.seed, i) >> 11) * 0x1p-53;
    arrivals[i].seconds = arrivals[i - 1].seconds - std::log1p(-uniform) / rate;
  }
  return arrivals;
}

std::vector<Arrival> take_from_trace(const WorkloadOptions& options) {
  std::vector<Arrival> arrivals = read_trace(options.trace, !options.output_tokens);
  const std::size_t wanted = options.count.value_or(std::ssize(arrivals));
  if (wanted > arrivals.size()) log::warning("{} has only {} requests", options.trace, arrivals.size());
  arrivals.resize(std::min(wanted, arrivals.size()));
  if (!options.requests_per_second) return arrivals;

  const double span = arrivals.back().seconds;
  const double wanted_span = static_cast<double>(arrivals.size()) / *options.requests_per_second;
  if (span > 0) {
    for (Arrival& arrival : arrivals) arrival.seconds *= wanted_span / span;
  } else if (wanted_span > 0 && arrivals.size() > 1) {
    throw Error("these {} requests of {} share one timestamp, so --request-rate has no gaps to stretch",
                arrivals.size(), options.trace);
  }
  return arrivals;
}

int scaled(int tokens, double scale) {
  const double length = std::max(std::round(tokens * scale), 1.0);
  if (length > kMaxRequestTokens) throw Error("--length-scale makes a request of {} tokens", length);
  return static_cast<int>(length);
}

}  // namespace

std::vector<Arrival> plan_arrivals(const WorkloadOptions& options) {
  std::vector<Arrival> arrivals = options.trace.empty() ? sample_poisson(options) : take_from_trace(options);
  for (Arrival& arrival : arrivals) {
    arrival.seconds /= options.speed;
    arrival.input_tokens = options.input_tokens.value_or(scaled(arrival.input_tokens, options.length_scale));
    arrival.output_tokens =
        options.output_tokens.value_or(scaled(arrival.output_tokens, options.length_scale));
  }
  return arrivals;
}

}  // namespace cleave::replay
