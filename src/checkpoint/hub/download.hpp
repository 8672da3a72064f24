#pragma once

#include <span>

#include "checkpoint/hub/cached_repo.hpp"
#include "checkpoint/hub/remote_repo.hpp"

namespace cleave::hub {

/// Puts `files` in their snapshot, once it is clear that all fit on the disk. A file appears there only when
/// it is whole and matches its checksum; what a killed process had fetched is kept for the next one.
void download(RemoteRepo& remote, const CachedRepo& cached, std::span<const RemoteFile> files,
              bool show_progress);

}  // namespace cleave::hub
