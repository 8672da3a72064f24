#include "speculation/step_cost.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace cleave::speculation {
namespace {

constexpr double kPriorExponent = 0.6;
constexpr double kPriorVariance = 0.09;

double dot(const auto& left, const auto& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

}  // namespace

StepCost::StepCost() {
  exponents_.fill(kPriorExponent);
  for (int octave = 0; octave < kOctaves; ++octave) covariance_[octave][octave] = kPriorVariance;
}

StepCost::ByOctave StepCost::distances(int from_rows, int to_rows) {
  const double from = std::log2(from_rows);
  const double to = std::log2(to_rows);
  ByOctave distances{};
  for (int octave = 0; octave < kOctaves; ++octave) {
    const double end = octave + 1 < kOctaves ? octave + 1 : INFINITY;
    distances[octave] =
        std::numbers::ln2 * (std::clamp<double>(to, octave, end) - std::clamp<double>(from, octave, end));
  }
  return distances;
}

StepCost::ByOctave StepCost::covariance_times(const ByOctave& distance) const {
  ByOctave product{};
  std::ranges::transform(covariance_, product.begin(),
                         [&](const ByOctave& row) { return dot(row, distance); });
  return product;
}

double StepCost::ratio(int plain_rows, int rows) const {
  return std::exp(dot(distances(plain_rows, rows), exponents_));
}

double StepCost::hopeful_ratio(int plain_rows, int rows) const {
  constexpr double kDeviations = 1.5;
  const ByOctave distance = distances(last_.plain_rows == plain_rows ? last_.rows : plain_rows, rows);
  const double variance = std::max(dot(distance, covariance_times(distance)), 0.0);
  return ratio(plain_rows, rows) / std::exp(kDeviations * std::sqrt(variance));
}

// A Kalman filter.
void StepCost::record(int plain_rows, int rows, double seconds) {
  constexpr double kDriftPerStep = 2e-4;  // towards the prior's doubt
  constexpr double kNoiseMemory = 0.9;
  constexpr double kLeastNoise = 1e-3;
  constexpr double kMaxExponent = 1.5;  // above 1 where a kernel's tile of rows is outgrown
  for (int octave = 0; ByOctave & row : covariance_) {
    for (double& value : row) value *= 1 - kDriftPerStep;
    row[octave++] += kDriftPerStep * kPriorVariance;
  }
  const Step before = std::exchange(last_, {plain_rows, rows, seconds});
  if (before.plain_rows != plain_rows || before.seconds <= 0 || seconds <= 0) return;

  const ByOctave distance = distances(before.rows, rows);
  const ByOctave spread = covariance_times(distance);
  const double variance = dot(distance, spread);
  const double error = std::log(seconds / before.seconds) - dot(distance, exponents_);
  // A step that was held up raises the noise first, and so counts for little.
  noise_ = std::max(std::lerp(std::max(error * error - variance, 0.0), noise_, kNoiseMemory), kLeastNoise);
  for (int octave = 0; octave < kOctaves; ++octave) {
    const double gain = spread[octave] / (variance + noise_);
    exponents_[octave] = std::clamp(exponents_[octave] + gain * error, 0.0, kMaxExponent);
    for (int other = 0; other < kOctaves; ++other) covariance_[octave][other] -= gain * spread[other];
  }
}

}  // namespace cleave::speculation
