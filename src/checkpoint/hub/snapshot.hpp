#pragma once

#include <filesystem>

#include "checkpoint/hub/locate.hpp"
#include "checkpoint/hub/names.hpp"
#include "checkpoint/hub/settings.hpp"

namespace cleave::hub {

/// Downloads what the cache lacks of a revision, and returns its snapshot folder, or its first GGUF file. On
/// failure it falls back to a complete cached copy; without one, it throws Refused, Unreachable or another
/// Error.
std::filesystem::path snapshot_download(const Settings& settings, const ModelName& name,
                                        const LocateOptions& options);

/// Downloads the one file that belongs at `path`, in a snapshot of `repo`.
void download_file(const Settings& settings, const std::string& repo, const std::filesystem::path& path);

}  // namespace cleave::hub
