#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/locate.hpp"
#include "checkpoint/hub/settings.hpp"

namespace cleave::hub {

/// The folder of a model that the cache holds completely. It asks the hub nothing.
std::optional<std::filesystem::path> cached_snapshot(const Settings& settings, const std::string& name,
                                                     const LocateOptions& options);

/// The folder of a model, brought up to date. Where that fails, a complete older copy serves; where there is
/// none, it throws Refused, Unreachable or another Error.
std::filesystem::path obtain_snapshot(const Settings& settings, const std::string& name,
                                      const LocateOptions& options);

}  // namespace cleave::hub
