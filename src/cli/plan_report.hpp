#pragma once

#include <string>
#include <vector>

#include "planning/forecast.hpp"

namespace cleave::cli {

/// What `cleave plan` prints.
struct PlanReport {
  std::string model_name;
  planning::Question question;
  planning::Forecast forecast;
  std::vector<std::string> commands;  // by machine, if the model fits them; empty for one that is left out
  std::int64_t left_out_drafter_bytes = 0;
};

std::string as_text(const PlanReport& report);
std::string as_json(const PlanReport& report);

}  // namespace cleave::cli
