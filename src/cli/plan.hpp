#pragma once

#include <string>
#include <vector>

#include "planning/forecast.hpp"

namespace cleave::cli {

struct PlanOptions {
  planning::Question question;
  /// The flags that `serve` has too, each with its value, to repeat in the suggested commands.
  std::vector<std::pair<std::string, std::string>> serve_flags;
};

struct Arguments;

/// `cleave plan`.
void print_plan(Arguments arguments);

}  // namespace cleave::cli
