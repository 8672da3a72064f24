#include "speculation/step_cost.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace cleave::speculation {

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

double StepCost::ratio(int plain_rows, int rows) const {
  constexpr double kLeastExponent = 0.05;
  double log_ratio = 0;
  for (int octave = 0; const double distance : distances(plain_rows, rows)) {
    const auto& [mean, variance] = exponents_[octave++];
    log_ratio += distance * std::max(mean - std::sqrt(variance), kLeastExponent);
  }
  return std::exp(log_ratio);
}

// A Kalman filter with a diagonal covariance.
void StepCost::record(int plain_rows, int rows, double seconds) {
  constexpr double kDriftPerStep = 1e-5;
  constexpr double kNoiseMemory = 0.9;
  constexpr double kLeastNoise = 1e-3;
  constexpr double kMaxExponent = 1.5;  // above 1 where a kernel's tile of rows is outgrown
  for (Exponent& exponent : exponents_)
    exponent.variance = std::min(exponent.variance + kDriftPerStep, kMaxVariance);
  const Step before = std::exchange(last_, {plain_rows, rows, seconds});
  if (before.plain_rows != plain_rows || before.seconds <= 0 || seconds <= 0) return;

  const ByOctave distance = distances(before.rows, rows);
  double error = std::log(seconds / before.seconds);
  double variance = 0;
  for (int octave = 0; octave < kOctaves; ++octave) {
    error -= distance[octave] * exponents_[octave].mean;
    variance += distance[octave] * distance[octave] * exponents_[octave].variance;
  }
  // A step that was held up raises the noise first, and so counts for little.
  noise_ = std::max(std::lerp(std::max(error * error - variance, 0.0), noise_, kNoiseMemory), kLeastNoise);
  for (int octave = 0; octave < kOctaves; ++octave) {
    Exponent& exponent = exponents_[octave];
    const double gain = distance[octave] * exponent.variance / (variance + noise_);
    exponent.mean = std::clamp(exponent.mean + gain * error, 0.0, kMaxExponent);
    exponent.variance *= 1 - gain * distance[octave];
  }
}

}  // namespace cleave::speculation
