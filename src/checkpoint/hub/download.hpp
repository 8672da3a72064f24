#pragma once

#include <cstdint>
#include <span>

#include "checkpoint/hub/cached_repo.hpp"
#include "checkpoint/hub/remote_repo.hpp"
#include "checkpoint/hub/retry.hpp"

namespace cleave::hub {

/// Larger files come only by the hub's Xet protocol.
constexpr std::int64_t kLargestServedBytes = 50'000'000'000;

struct DownloadOptions {
  Patience patience;
  bool show_progress = false;
};

/// Throws if one of `files` is too large to be served, and is not in the cache.
void refuse_oversized(const CachedRepo& cached, std::span<const RemoteFile> files);

/// Puts `files` in their snapshot, once it is clear that all fit on the disk. A file appears there only when
/// it is whole and matches its checksum; what a killed process had fetched is kept for the next one.
void download(RemoteRepo& remote, const CachedRepo& cached, std::span<const RemoteFile> files,
              const DownloadOptions& options);

}  // namespace cleave::hub
