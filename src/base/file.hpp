#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "base/file_descriptor.hpp"

namespace cleave::inline base {

/// A file's size and ctime, which change whenever it is written or replaced.
struct FileStamp {
  std::int64_t bytes = 0;
  // The ctime and not the mtime, which tools such as `cp -p` can preserve.
  std::int64_t changed_seconds = 0;
  std::int64_t changed_nanoseconds = 0;

  bool operator==(const FileStamp&) const = default;
};

/// A regular file, open for reading from any thread. Every failure is an Error that names it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::int64_t size() const { return size_; }
  /// Reads the current stamp, not the one at opening.
  FileStamp stamp() const;
  /// Fills all of `out`.
  void read_at(std::int64_t offset, std::span<std::byte> out) const;
  /// Starts these bytes on their way to the page cache, so that many reads can wait for the disk together.
  void prefetch(std::int64_t offset, std::int64_t bytes) const;

 private:
  std::filesystem::path path_;
  FileDescriptor descriptor_;
  std::int64_t size_ = 0;
};

/// Whether `path` exists, even as a dangling link, so that a broken optional file is reported, not skipped.
bool is_listed(const std::filesystem::path& path);

/// Throws if `file` is the placeholder that git leaves where Git LFS is not installed.
void refuse_lfs_pointer(const InputFile& file);

/// Reads a whole UTF-8 file, and drops its byte order mark.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace cleave::inline base
