#include "bench/replay/summary.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace cleave::replay {
namespace {

std::optional<Distribution> distribution_of(std::vector<double> samples) {
  if (samples.empty()) return std::nullopt;
  std::ranges::sort(samples);
  const auto percentile = [&](double percent) {
    const double rank = percent / 100 * static_cast<double>(samples.size() - 1);
    const auto below = static_cast<std::size_t>(rank);
    return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)], rank - below);
  };
  const double mean = std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size());
  return Distribution{mean, percentile(50), percentile(90), percentile(95), percentile(99), samples.back()};
}

double peak_rate(const std::vector<Result>& results) {
  std::map<std::int64_t, double> tokens_by_bucket;
  double peak = 0;
  for (const Result& result : results) {
    if (result.outcome != Outcome::completed) continue;
    const auto bucket = static_cast<std::int64_t>((result.ended - results.front().sent) / kPeakSeconds);
    peak = std::max(peak, tokens_by_bucket[bucket] += result.input_tokens);
  }
  return peak / kPeakSeconds;
}

}  // namespace

std::optional<double> tpot_of(const Result& result) {
  if (result.output_tokens < 2) return std::nullopt;
  return (result.last_token - result.first_token) / static_cast<double>(result.output_tokens - 1);
}

Summary summarize(const std::vector<Result>& results, const Slo& slo) {
  Summary summary;
  std::vector<double> ttfts;
  std::vector<double> tpots;
  std::vector<double> gaps;
  std::vector<double> latencies;
  std::vector<double> lags;
  for (const Result& result : results) {
    lags.push_back(result.sent - result.due);
    summary.seconds = std::max(summary.seconds, result.ended - results.front().sent);
    if (result.outcome == Outcome::open) continue;
    if (result.outcome == Outcome::failed) {
      ++summary.failed;
      ++summary.failures.try_emplace(result.cause, Failures{0, result.detail}).first->second.count;
      continue;
    }
    ++summary.completed;
    summary.input_tokens += result.input_tokens;
    summary.output_tokens += result.output_tokens;
    summary.cached_tokens += result.cached_tokens;
    ttfts.push_back(ttft_of(result));
    gaps.insert(gaps.end(), result.gaps.begin(), result.gaps.end());
    latencies.push_back(result.ended - result.sent);
    const std::optional<double> tpot = tpot_of(result);
    if (tpot) tpots.push_back(*tpot);
    const bool is_slow = tpot && slo.tpot_seconds && *tpot > *slo.tpot_seconds;
    summary.within_slo += ttft_of(result) <= slo.ttft_seconds && !is_slow;
  }
  if (summary.seconds >= kPeakSeconds) summary.peak_input_tokens_per_second = peak_rate(results);
  summary.ttft = distribution_of(std::move(ttfts));
  summary.tpot = distribution_of(std::move(tpots));
  summary.itl = distribution_of(std::move(gaps));
  summary.latency = distribution_of(std::move(latencies));
  summary.send_lag = distribution_of(std::move(lags));
  return summary;
}

}  // namespace cleave::replay
