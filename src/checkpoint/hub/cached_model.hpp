#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/cached_repo.hpp"
#include "checkpoint/hub/locate.hpp"
#include "checkpoint/hub/names.hpp"
#include "checkpoint/hub/settings.hpp"

/// What the cache holds of a model. Nothing here makes a request.
namespace cleave::hub {

/// The snapshot folder of a model, or its first GGUF file, if the cache has all that `options` require.
std::optional<std::filesystem::path> cached_model(const Settings& settings, const ModelName& name,
                                                  const LocateOptions& options);

/// Says why `cached_model` finds nothing.
std::string describe_missing_files(const Settings& settings, const ModelName& name,
                                   const LocateOptions& options);

/// Points `revision` at `commit`. Offline runs resolve the ref, so it is never moved from a snapshot that has
/// a whole model to one that has none.
void update_ref(const CachedRepo& cached, const std::string& revision, const std::string& commit);

}  // namespace cleave::hub
