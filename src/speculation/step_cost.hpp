#pragma once

#include <array>

namespace cleave::speculation {

/// Learns how a decode step's time grows with its rows. Within each octave of rows that is a power law, whose
/// exponent is near 0 where the weights are shared, and near 1 where each row reads new experts or is bound
/// by arithmetic. Only two steps in a row are ever compared, so the context and the machine's load cancel
/// out.
class StepCost {
 public:
  /// The time of a step with drafts, over that without. An exponent that it is unsure of counts as low, so
  /// that drafts are tried until it is known.
  double ratio(int plain_rows, int rows) const;
  void record(int plain_rows, int rows, double seconds);

 private:
  static constexpr int kOctaves = 12;  // the last takes all the rest
  static constexpr double kMaxVariance = 0.09;
  using ByOctave = std::array<double, kOctaves>;

  struct Exponent {
    double mean = 0.6;
    double variance = kMaxVariance;
  };

  struct Step {
    int plain_rows = 0;
    int rows = 0;
    double seconds = 0;
  };

  /// The part of log(to / from) that lies in each octave.
  static ByOctave distances(int from_rows, int to_rows);

  std::array<Exponent, kOctaves> exponents_;
  double noise_ = 0.01;  // the variance of the log of two steps' ratio
  Step last_;
};

}  // namespace cleave::speculation
