#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/locate.hpp"
#include "checkpoint/hub/settings.hpp"

namespace cleave::hub {

/// The snapshot folder of a model, if the cache has all its required files. It makes no requests.
std::optional<std::filesystem::path> cached_snapshot(const Settings& settings, const std::string& name,
                                                     const LocateOptions& options);

/// Downloads what the cache lacks of a revision, and returns its snapshot folder. On failure it falls back to
/// a complete cached snapshot; without one, it throws Refused, Unreachable or another Error.
std::filesystem::path snapshot_download(const Settings& settings, const std::string& name,
                                        const LocateOptions& options);

}  // namespace cleave::hub
