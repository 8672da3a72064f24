#pragma once

#include <string>
#include <utility>
#include <vector>

#include "planning/fit.hpp"

namespace cleave::cli {

/// For each machine, the `cleave serve` command that starts its part of the layout, or nothing if it has
/// none. `flags` are the user's, for the front end.
std::vector<std::string> serve_commands(const planning::Fit& fit, int machines, const std::string& model,
                                        const std::vector<std::pair<std::string, std::string>>& flags);

}  // namespace cleave::cli
