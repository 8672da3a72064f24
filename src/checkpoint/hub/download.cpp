#include "checkpoint/hub/download.hpp"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include <fcntl.h>

#include "base/byte_size.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/checksum.hpp"
#include "checkpoint/hub/errors.hpp"
#include "checkpoint/hub/progress.hpp"
#include "checkpoint/hub/retry.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

fs::path partial_path(const CachedRepo& cached, const RemoteFile& file) {
  return cached.blobs() / (file.checksum + ".incomplete");
}

std::optional<std::int64_t> size_of(const fs::path& path) {
  std::error_code absent;
  const auto size = static_cast<std::int64_t>(fs::file_size(path, absent));
  return absent ? std::nullopt : std::optional(size);
}

bool has_blob(const CachedRepo& cached, const RemoteFile& file) {
  return size_of(cached.blobs() / file.checksum) == file.size;
}

/// A blob's first bytes, under a name that no snapshot links to.
class PartialBlob {
 public:
  explicit PartialBlob(fs::path path)
      : path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    check(descriptor_.is_open());
    size_ = size_of(path_).value_or(0);
  }

  const fs::path& path() const { return path_; }
  std::int64_t size() const { return size_; }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_.number(), bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      check(count >= 0);
      size_ += count;
      bytes.remove_prefix(count);
    }
  }

  void clear() {
    check(::ftruncate(descriptor_.number(), 0) == 0);
    size_ = 0;
  }

  /// Flushes first, so that a power cut cannot leave a hollow file under the final name.
  void publish_as(const fs::path& blob) const {
    check(::fdatasync(descriptor_.number()) == 0 || errno == EINVAL);
    check(::rename(path_.c_str(), blob.c_str()) == 0);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) report_unwritable(path_, errno_text());
  }

  fs::path path_;
  FileDescriptor descriptor_;
  std::int64_t size_ = 0;
};

/// Appends what one request brings. Only a request that brings nothing counts as a failure.
void fetch_more(RemoteRepo& remote, const RemoteFile& file, PartialBlob& partial, bool show_progress) {
  const std::int64_t offset = partial.size();
  try {
    std::optional<Progress> progress;
    if (show_progress && file.size >= kMiB) progress.emplace(file.name, offset, file.size);
    remote.read(file, offset, [&](std::string_view bytes) {
      if (partial.size() + std::ssize(bytes) > file.size) {
        partial.clear();
        throw Error("the hub sent more than the {} bytes that it announced for {}; try again later",
                    file.size, file.name);
      }
      partial.append(bytes);
      if (progress) progress->advance(std::ssize(bytes));
    });
    if (partial.size() < file.size) throw Interrupted("the download of {} ended early", file.name);
  } catch (const Interrupted& error) {
    if (partial.size() == offset) throw;
    log::warning("{}; resuming {}", error.what(), file.name);
  }
}

void fetch_blob(RemoteRepo& remote, const CachedRepo& cached, const RemoteFile& file, bool show_progress) {
  PartialBlob partial(partial_path(cached, file));
  // The second round is for a damaged leftover, or a fault on the way.
  for (int round = 0; round < 2; ++round) {
    while (partial.size() < file.size) {
      with_retries(kRetries, [&] { fetch_more(remote, file, partial, show_progress); });
    }
    if (matches_checksum(partial.path(), file.checksum)) {
      partial.publish_as(cached.blobs() / file.checksum);
      return;
    }
    partial.clear();
    if (round == 0) log::warning("{} does not match its checksum; fetching it anew", file.name);
  }
  throw Error("{} does not match its checksum {}; check the proxy or mirror that it came through", file.name,
              file.checksum);
}

void require_disk_space(const CachedRepo& cached, std::span<const RemoteFile> files) {
  std::int64_t needed = 0;
  for (const RemoteFile& file : files) {
    // The partial file first: another process may rename it to the blob at any moment.
    const std::int64_t held = std::min(size_of(partial_path(cached, file)).value_or(0), file.size);
    if (!has_blob(cached, file)) needed += file.size - held;
  }
  std::error_code unknown;
  const fs::space_info space = fs::space(cached.blobs(), unknown);
  // Some network file systems report no capacity at all.
  if (unknown || space.capacity == 0 || std::cmp_less_equal(needed, space.available)) return;
  throw Error("the download needs {}, but {} has {} free; make room, or set HF_HUB_CACHE to a larger disk",
              format_byte_size(needed), cached.blobs().string(),
              format_byte_size(static_cast<std::int64_t>(space.available)));
}

}  // namespace

void download(RemoteRepo& remote, const CachedRepo& cached, std::span<const RemoteFile> files,
              bool show_progress) {
  if (files.empty()) return;
  create_cache_folder(cached.blobs());
  require_disk_space(cached, files);
  for (const RemoteFile& file : files) {
    const FileDescriptor lock = cached.lock_blob(file.checksum);
    if (cached.has(file.commit, file.name)) continue;
    if (!has_blob(cached, file)) fetch_blob(remote, cached, file, show_progress);
    cached.link(file.checksum, file.commit, file.name);
  }
}

}  // namespace cleave::hub
