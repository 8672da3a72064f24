#pragma once

#include "cli/arguments.hpp"

namespace cleave::cli {

/// Returns the exit status, or throws the cause of a failure.
int run_command(const Arguments& arguments);

}  // namespace cleave::cli
