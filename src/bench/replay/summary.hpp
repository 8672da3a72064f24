#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/replay/reply_reader.hpp"

namespace cleave::replay {

constexpr double kPeakSeconds = 15;  // the interval over which the peak input rate is measured

struct Slo {
  double ttft_seconds = 10;
  std::optional<double> tpot_seconds;
};

/// Percentiles interpolate linearly between the samples.
struct Distribution {
  double mean = 0;
  double p50 = 0;
  double p90 = 0;
  double p95 = 0;
  double p99 = 0;
  double max = 0;
};

struct Failures {
  int count = 0;
  std::string first_detail;
};

/// Tokens and latencies are those of the completed requests.
struct Summary {
  int completed = 0;
  int failed = 0;
  std::map<std::string, Failures> failures;  // by cause
  double seconds = 0;                        // from the first send to the last end
  std::int64_t input_tokens = 0;
  std::int64_t output_tokens = 0;
  std::int64_t cached_tokens = 0;
  int within_slo = 0;
  std::optional<double> peak_input_tokens_per_second;  // if the run lasted kPeakSeconds
  std::optional<Distribution> ttft;
  std::optional<Distribution> tpot;
  std::optional<Distribution> itl;  // inter-token latency: every gap of every reply
  std::optional<Distribution> latency;
  std::optional<Distribution> send_lag;

  double per_second(double count) const { return seconds > 0 ? count / seconds : 0; }
  /// Whether the client sent its requests too late to offer the load that was asked for.
  bool ran_late() const { return send_lag && (send_lag->p99 > 0.1 || send_lag->max > 0.25); }
};

// Of a completed request.
inline double ttft_of(const Result& result) { return result.first_token - result.sent; }
std::optional<double> tpot_of(const Result& result);

Summary summarize(const std::vector<Result>& results, const Slo& slo);

}  // namespace cleave::replay
