#pragma once

#include <functional>
#include <string>

#include "cli/afd_config.hpp"
#include "planning/cluster_plan.hpp"

namespace cleave::cli {

/// Whether the command line has this flag.
using HasFlag = std::function<bool(const std::string&)>;

/// Sets what the config says, in options that the flags have filled. Throws where the two disagree.
void apply_afd_config(const AfdConfig& config, const HasFlag& has_flag, planning::ClusterOptions& cluster);

}  // namespace cleave::cli
