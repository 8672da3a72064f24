#pragma once

#include "cli/arguments.hpp"

namespace cleave::cli {

/// Returns the exit status, or throws the cause of a failure.
int run_command(const Arguments& arguments);

/// Finds or downloads only what describes MODEL, points the settings at it, and returns its name.
std::string locate_config(Arguments& arguments);

void print_plan(Arguments arguments);

// These two print their figures as `plan` takes them.
void bench_machine(Arguments arguments);
void bench_link(const Arguments& arguments);

/// After a signal, it reports on the requests so far and then dies of that signal.
void bench_serve(const Arguments& arguments);

}  // namespace cleave::cli
