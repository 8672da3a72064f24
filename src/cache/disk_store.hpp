#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "cache/prefix.hpp"

namespace cleave::cache {

struct DiskOptions {
  std::string folder;          // empty if there is no disk cache
  std::int64_t max_bytes = 0;  // 0 chooses by the free space

  bool is_on() const { return !folder.empty(); }
};

/// The files of the disk cache: one for each entry, named by its digest. Any number of processes may share
/// the folder, and be killed at any moment. Every call waits for the disk, and the const ones are
/// thread-safe.
///
/// An entry's mtime is when it was last used, and the oldest are evicted first. Each is kept older than the
/// entry that it follows, without which it is of no use.
class DiskStore {
 public:
  using Time = std::filesystem::file_time_type;

  explicit DiskStore(const DiskOptions& options)
      : folder_(std::filesystem::path(options.folder) / "prefixes"), max_bytes_(options.max_bytes) {}

  /// Throws unless the folder is then ours alone.
  void make_folder() const;
  /// Counts the entries afresh, and evicts what is beyond the limit. It must come before any `write`.
  void open();

  bool contains(const Digest& name) const;
  /// How many of a chain's first entries exist. They become the most recently used.
  int use(std::span<const Digest> chain) const;
  /// Makes an entry as recent as it can be after its `parent`.
  void use_after(const Digest& name, const Digest& parent) const;
  /// False if the entry is missing. If it is foreign, cut or damaged, it is removed too.
  bool read(const Digest& name, std::span<std::byte> payload) const;
  /// Does nothing if the `parent`, unless that is empty, is gone. Throws if the disk fails or is full.
  void write(const Digest& name, const Digest& parent, std::span<const std::byte> payload);
  void remove(const std::set<Digest>& names) const;

 private:
  std::filesystem::path path_of(const Digest& name) const;
  bool set_time(const Digest& name, Time time) const;
  std::optional<Time> time_after(const Digest& parent) const;
  /// Scans the folder, evicts until `wanted` more bytes fit, and returns the bytes that are left in it.
  std::int64_t make_room(std::int64_t wanted);

  std::filesystem::path folder_;
  std::int64_t max_bytes_;
};

}  // namespace cleave::cache
