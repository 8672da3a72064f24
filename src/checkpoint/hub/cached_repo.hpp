#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/file_descriptor.hpp"

namespace cleave::hub {

/// A model's part of the cache that huggingface_hub keeps:
///
///     models--OWNER--NAME/blobs/CHECKSUM              contents
///                         snapshots/COMMIT/FILE       links to blobs
///                         refs/REVISION               the commit that a branch or tag names
///                         .no_exist/COMMIT/FILE       empty; the commit has no such file
///     .locks/models--OWNER--NAME/CHECKSUM.lock
class CachedRepo {
 public:
  CachedRepo(const std::filesystem::path& cache, const std::string& name);

  std::filesystem::path blobs() const { return root_ / "blobs"; }
  std::filesystem::path snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }

  std::optional<std::string> commit_of(const std::string& revision) const;
  bool has(const std::string& commit, const std::string& file) const;
  bool is_known_absent(const std::string& commit, const std::string& file) const;

  /// These two only serve later runs, so they do nothing where the cache is read-only.
  void note_commit(const std::string& revision, const std::string& commit) const;
  void note_absent(const std::string& commit, const std::string& file) const;

  /// Waits until no other process works on the blob, and keeps others out until the result is closed.
  /// Some file systems ignore locks, so this only saves work.
  FileDescriptor lock_blob(const std::string& checksum) const;
  /// Puts a blob in a snapshot, in place of whatever had that name.
  void link(const std::string& checksum, const std::string& commit, const std::string& file) const;

 private:
  /// A new name, for something that is then renamed into place.
  std::filesystem::path draft() const;
  std::filesystem::path absence_marker(const std::string& commit, const std::string& file) const;

  std::filesystem::path root_;
};

/// Nothing unless `path` leads to a file.
std::optional<std::int64_t> size_of(const std::filesystem::path& path);

/// Throws the Error for a failure to write `path`, which is in the cache.
[[noreturn]] void report_unwritable(const std::filesystem::path& path, const std::string& cause);

void create_cache_folder(const std::filesystem::path& folder);

}  // namespace cleave::hub
