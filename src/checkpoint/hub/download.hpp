#pragma once

#include <cstdint>
#include <span>

#include "checkpoint/hub/cached_repo.hpp"
#include "checkpoint/hub/remote_repo.hpp"
#include "checkpoint/hub/retry.hpp"

namespace cleave::hub {

/// The hub serves larger files only through its Xet protocol.
constexpr std::int64_t kMaxHttpFileBytes = 50'000'000'000;

struct DownloadOptions {
  RetryBudget retry_budget;
  bool show_progress = false;
};

/// Throws if one of `files` is too large to be served, and is not in the cache.
void refuse_oversized(const CachedRepo& cached, std::span<const RemoteFile> files);

/// Downloads `files` into their snapshot, after checking that all fit on the disk. A file appears there only
/// when it is complete and matches its checksum. A killed process's download is resumed by the next one.
void download(RemoteRepo& remote, const CachedRepo& cached, std::span<const RemoteFile> files,
              const DownloadOptions& options);

}  // namespace cleave::hub
