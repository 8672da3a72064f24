#pragma once

#include <array>

namespace cleave::speculation {

/// Learns the chance that a draft token is accepted, by its level: the length of the match that it continues,
/// or its depth in a draft. It is an online logistic regression with a weight for each level and one that all
/// share, so a few misses make a drafter cautious at every level.
class Acceptance {
 public:
  static constexpr int kLevels = 7;
  using Priors = std::array<double, kLevels>;

  explicit Acceptance(const Priors& priors) : priors_(priors) {}

  double chance(int level) const;
  void record(int level, bool is_accepted);

 private:
  struct Weight {
    static constexpr double kLeastPrecision = 1;

    double log_odds = 0;
    double precision = kLeastPrecision;
  };

  Priors priors_;
  Weight shared_;
  std::array<Weight, kLevels> of_level_;
};

}  // namespace cleave::speculation
