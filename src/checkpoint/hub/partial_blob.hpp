#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/file_descriptor.hpp"

namespace cleave::hub {

/// An incomplete download: a blob's first bytes, in a `.incomplete` file that this process owns.
///
/// Where flock does nothing, as on Lustre, GPFS and some NFS, nobody can tell whether a partial file's writer
/// is still alive. So a file belongs to whoever renamed it last, and a writer stops once its path is gone.
/// Writes use explicit offsets, so a late one only repeats the bytes that the new owner writes there.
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
  /// Gives the file the blob's name. A complete blob is never replaced, as a server may be reading it.
  void publish() const;

 private:
  void check(bool succeeded) const;

  std::filesystem::path blob_;
  std::filesystem::path path_;
  FileDescriptor descriptor_;
  std::int64_t size_ = 0;
};

/// The size that a new PartialBlob would resume from.
std::int64_t resumable_bytes(const std::filesystem::path& blob);

/// Cleans up once the blob is complete.
void remove_partial_files(const std::filesystem::path& blob);

}  // namespace cleave::hub
