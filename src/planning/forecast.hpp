#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planning/search.hpp"

namespace cleave::planning {

struct Speed {
  std::string name;
  Rate rate;
  double gain_from_another_machine = 0;  // as a fraction

  bool is_worth_a_machine() const { return gain_from_another_machine >= 0.05; }
};

/// A layout with its speeds, of which it has none if there is a shortage.
struct Estimate : Fit {
  std::vector<Speed> speeds;

  const Speed& decode(Favour favour) const {
    return favour == Favour::one_stream ? speeds[1] : speeds.back();
  }
};

/// The answer of `cleave plan`.
struct Forecast : Estimate {
  bool another_machine_helps = false;
  std::optional<Estimate> alternative;  // for the other Favour, if that is faster there
};

/// Sizes the tensors that the config implies, and reads none. Refuses what `serve` would.
Forecast make_forecast(const checkpoint::Config& config, const ClusterOptions& options,
                       const Question& question, const Device& device);

}  // namespace cleave::planning
