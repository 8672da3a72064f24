#pragma once

#include <filesystem>

#include "cli/arguments.hpp"

namespace cleave::cli {

/// Throws if the flags that place ranks on machines contradict each other. A host that joins is not asked
/// about the front end's settings, which it ignores.
void check_layout_flags(const planning::ClusterOptions& options);

/// Throws the errors that would otherwise follow a long download: a busy port, too little memory, or a
/// family, layout, tokenizer or template that cannot run. `path` has all of the model but its weights.
void check_before_download(const Arguments& arguments, const planning::ClusterOptions& options,
                           const std::filesystem::path& path);

/// Whether the weights are int8 though the config does not show it, as with ModelSlim.
bool has_unlisted_int8(const std::filesystem::path& path);

}  // namespace cleave::cli
