#pragma once

#include <filesystem>

#include "cli/arguments.hpp"

namespace cleave::cli {

/// Throws what would end the start after an hour's download: a busy port, a family, layout, tokenizer or
/// template that cannot run, too little memory. `folder` has all of the model but its weights.
void check_before_download(const Arguments& arguments, const planning::ClusterOptions& options,
                           const std::filesystem::path& folder);

/// Whether the weights are int8 though the config does not show it, as with ModelSlim.
bool has_unlisted_int8(const std::filesystem::path& folder);

}  // namespace cleave::cli
