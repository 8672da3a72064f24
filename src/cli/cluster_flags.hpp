#pragma once

#include "cli/arguments.hpp"
#include "cli/flag_kinds.hpp"
#include "cli/vllm_flags.hpp"

// The flags that say which model runs, and how.
namespace cleave {

void add_cluster_options(CLI::App& app, Arguments& arguments);
/// Those of them that were given, each with its value, but for the ones that set this machine's role.
std::vector<std::pair<std::string, std::string>> serve_flags_of(const CLI::App& app);

void add_vllm_options(CLI::App& app, VllmOptions& vllm);
/// After parsing. Throws a CLI::ValidationError for a conflict.
void apply_vllm_flags(const CLI::App& app, const VllmOptions& vllm, ClusterOptions& cluster);

}  // namespace cleave
