#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "base/file_descriptor.hpp"

namespace cleave::inline base {

/// What changes whenever a file is written or replaced.
struct FileStamp {
  std::int64_t bytes = 0;
  // Of the last change to its inode. Unlike the time of its last write, no tool can carry that over.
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
  /// As of now.
  FileStamp stamp() const;
  /// Fills all of `out`.
  void read_at(std::int64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  FileDescriptor descriptor_;
  std::int64_t size_ = 0;
};

/// True for a dangling link too, so that an optional file that is broken is reported and not skipped.
bool is_listed(const std::filesystem::path& path);

/// Throws if `file` is the placeholder that git leaves where Git LFS is not installed.
void refuse_lfs_pointer(const InputFile& file);

/// The whole of a UTF-8 file, less its byte order mark.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace cleave::inline base
