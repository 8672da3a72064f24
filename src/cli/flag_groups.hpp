#pragma once

#include <string>
#include <utility>
#include <vector>

#include "cli/arguments.hpp"
#include "cli/flag_kinds.hpp"

// The groups of flags that `parse_arguments` gives to its commands.
namespace cleave::cli {

void add_bench_model_flags(CLI::App& app, Arguments& arguments);
void add_bench_exchange_flags(CLI::App& app, Arguments& arguments);
void add_bench_machine_flags(CLI::App& app, Arguments& arguments);
void add_bench_link_flags(CLI::App& app, Arguments& arguments);
void add_bench_serve_flags(CLI::App& app, Arguments& arguments);

/// The flags that say which model runs, and on which ranks.
void add_cluster_flags(CLI::App& app, Arguments& arguments);

/// For the commands that do not fall back on the quick-start model.
void require_model(CLI::App& app);

/// Whether a flag was given that means nothing without FFN ranks.
bool asks_for_ffn_ranks(const CLI::App& app);

/// The cluster flags that were given, with their values, except those for devices and this machine's role.
std::vector<std::pair<std::string, std::string>> serve_flags_of(const CLI::App& app);

}  // namespace cleave::cli
