#pragma once

#include "cli/arguments.hpp"
#include "cli/flag_kinds.hpp"

// The flags that say which model runs, and how.
namespace cleave::cli {

void add_cluster_options(CLI::App& app, Arguments& arguments);

/// Whether a flag was given that means nothing without FFN ranks.
bool asks_for_ffn_ranks(const CLI::App& app);
/// Those of them that were given, each with its value, but for the ones that set this machine's role.
std::vector<std::pair<std::string, std::string>> serve_flags_of(const CLI::App& app);

}  // namespace cleave::cli
