#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/file_descriptor.hpp"

namespace cleave::hub {

/// One model's folder in huggingface_hub's cache:
///
///     models--OWNER--NAME/blobs/CHECKSUM              contents
///                         snapshots/COMMIT/FILE       links to blobs
///                         refs/REVISION               the commit that a branch or tag names
///                         .no_exist/COMMIT/FILE       empty; the commit has no such file
///                         .gguf_headers/COMMIT/FILE   our own: the header of a GGUF file
///                         .gguf_only/COMMIT           our own: empty; the commit has GGUF files, and no
///                         safetensors
///     .locks/models--OWNER--NAME/CHECKSUM.lock
class CachedRepo {
 public:
  CachedRepo(const std::filesystem::path& cache, const std::string& name);

  std::filesystem::path blobs() const { return root_ / "blobs"; }
  std::filesystem::path snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }
  std::filesystem::path headers(const std::string& commit) const { return root_ / ".gguf_headers" / commit; }

  /// The commit and the file's name, from a path in a `snapshot` or in `headers`.
  std::pair<std::string, std::string> parse_path(const std::filesystem::path& path) const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  bool has(const std::string& commit, const std::string& file) const;
  bool is_known_absent(const std::string& commit, const std::string& file) const;
  bool is_known_gguf_only(const std::string& commit) const;

  /// These three only serve later runs, so they ignore failures, as in a read-only cache.
  void write_ref(const std::string& revision, const std::string& commit) const;
  void mark_absent(const std::string& commit, const std::string& file) const;
  void mark_gguf_only(const std::string& commit) const;

  void write_header(const std::string& commit, const std::string& file, std::string_view bytes) const;

  /// Blocks until it holds the blob's file lock, which lasts until the result is closed. Some file systems
  /// ignore locks, so this only avoids duplicate downloads.
  FileDescriptor lock_blob(const std::string& checksum) const;
  /// Links a blob into a snapshot as `file`, replacing any file of that name.
  void link(const std::string& checksum, const std::string& commit, const std::string& file) const;

 private:
  /// A unique path, for a file that is then atomically renamed into place.
  std::filesystem::path temporary_path() const;
  std::filesystem::path absence_marker(const std::string& commit, const std::string& file) const;

  std::filesystem::path root_;
};

/// Nothing unless `path` leads to a file.
std::optional<std::int64_t> size_of(const std::filesystem::path& path);

/// Throws the Error for a failure to write `path`, which is in the cache.
[[noreturn]] void report_unwritable(const std::filesystem::path& path, const std::string& cause);

void create_cache_folder(const std::filesystem::path& folder);

}  // namespace cleave::hub
