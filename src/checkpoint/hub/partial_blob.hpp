#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/file_descriptor.hpp"

namespace cleave::hub {

/// A blob's first bytes, in a file of this process's own beside the blob.
///
/// Where flock does nothing, as on Lustre, GPFS and some NFS, nobody can tell whether another partial file's
/// writer is still alive. So a file belongs to whoever renamed it last, and a writer stops once its name is
/// gone. Writes name their offsets, so one that comes late only repeats what the new owner writes there.
class PartialBlob {
 public:
  /// Takes over the longest partial file of `blob`, if there is one.
  explicit PartialBlob(std::filesystem::path blob);

  const std::filesystem::path& path() const { return path_; }
  std::int64_t size() const { return size_; }
  /// Whether another process has taken or removed the file. Then only `clear` works.
  bool is_lost() const;

  void append(std::string_view bytes);
  void clear();
  /// Makes the file the blob, unless that is whole by now: a server may be reading it.
  void publish() const;

 private:
  void check(bool succeeded) const;

  std::filesystem::path blob_;
  std::filesystem::path path_;
  FileDescriptor descriptor_;
  std::int64_t size_ = 0;
};

/// What a new PartialBlob would start with.
std::int64_t resumable_bytes(const std::filesystem::path& blob);

/// For a blob that is whole.
void remove_partial_files(const std::filesystem::path& blob);

}  // namespace cleave::hub
