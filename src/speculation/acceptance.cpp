#include "speculation/acceptance.hpp"

#include <algorithm>
#include <cmath>

namespace cleave::speculation {

double Acceptance::chance(int level) const {
  const double odds =
      priors_[level] / (1 - priors_[level]) * std::exp(shared_.log_odds + of_level_[level].log_odds);
  return odds / (1 + odds);
}

void Acceptance::record(int level, bool is_accepted) {
  constexpr double kMemory = 0.97;   // a reply changes its kind, as from thinking to quoting a file
  constexpr double kMaxLogOdds = 2;  // so that it soon recovers from a long run of either outcome
  const double expected = chance(level);
  for (Weight* weight : {&shared_, &of_level_[level]}) {
    weight->precision =
        std::max(kMemory * weight->precision, Weight::kLeastPrecision) + expected * (1 - expected);
    weight->log_odds = std::clamp(weight->log_odds + ((is_accepted ? 1 : 0) - expected) / weight->precision,
                                  -kMaxLogOdds, kMaxLogOdds);
  }
}

}  // namespace cleave::speculation
