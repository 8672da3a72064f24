#pragma once

#include <array>

namespace cleave::speculation {

/// Learns how a decode step's time grows with its rows. Within each octave of rows that is a power law, whose
/// exponent is near 0 where the weights are shared, and near 1 where each row reads new experts or is bound
/// by arithmetic. Only two steps in a row are ever compared, so the context and the machine's load cancel
/// out.
class StepCost {
 public:
  StepCost();

  /// The time of a step with drafts, over that without.
  double ratio(int plain_rows, int rows) const;
  /// The same, less its doubt about what the next step would measure. So lengths are tried until it knows.
  double hopeful_ratio(int plain_rows, int rows) const;
  void record(int plain_rows, int rows, double seconds);

 private:
  static constexpr int kOctaves = 10;  // the last takes all the rest
  using ByOctave = std::array<double, kOctaves>;

  struct Step {
    int plain_rows = 0;
    int rows = 0;
    double seconds = 0;
  };

  /// The part of log(to / from) that lies in each octave.
  static ByOctave distances(int from_rows, int to_rows);
  ByOctave covariance_times(const ByOctave& distance) const;

  ByOctave exponents_{};
  std::array<ByOctave, kOctaves> covariance_{};
  double noise_ = 0.01;  // the variance of the log of two steps' ratio
  Step last_;
};

}  // namespace cleave::speculation
