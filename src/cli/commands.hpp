#pragma once

#include "cli/arguments.hpp"

namespace cleave::cli {

/// Returns the exit status, or throws the cause of a failure.
int run_command(const Arguments& arguments);

void print_plan(Arguments arguments);

/// After a signal, it reports on the requests so far and then dies of that signal.
void bench_serve(const Arguments& arguments);

}  // namespace cleave::cli
