#pragma once

#include <filesystem>
#include <optional>

#include "host/weights/pieces.hpp"
#include "protocol/settings.hpp"

namespace cleave::host {

/// The weights that this machine has fetched of one model, in a folder that any number of processes share:
///
/// - `ledger`: the bytes in use. Its lock guards every change to the folder.
/// - `ROLE-partitions`: see PartitionNote.
/// - `v1-WEIGHTS_ID/joined`: locked while a host follows this model, and touched whenever one joins.
/// - `v1-WEIGHTS_ID/pinned`: see `pin`.
/// - `v1-WEIGHTS_ID/outline-ID/`: see `write_outline`.
/// - `v1-WEIGHTS_ID/KEY`: a piece's bytes, and then their checksum.
///
/// The 1 is the format's version. Nothing else in the folder is touched, and a piece may vanish at any time.
class WeightStore {
 public:
  explicit WeightStore(const protocol::Supply& supply);

  /// For a host that joins. Writes the outline, and returns the model's path. No piece is evicted for another
  /// model while this object lives.
  std::filesystem::path open(const protocol::Outline& outline);

  /// No piece of this model is evicted while this object lives, as a rank reads them while it serves.
  void pin();

  /// Whether the piece seems to be there. It is marked as needed.
  bool touch(const Piece& piece) const;
  /// Nothing if it is missing or fails its checksum.
  std::optional<std::string> load(const Piece& piece) const;
  /// Not open if the piece is missing. Its bytes are unchecked.
  FileDescriptor file_of(const Piece& piece) const;
  /// Evicts other models, and then pieces that no rank has needed since the last join. Throws if there is
  /// still no room, or the disk fails.
  void save(const Piece& piece, std::string_view bytes) const;

 private:
  class Ledger;

  std::filesystem::path path_of(const Piece& piece) const;
  void make_room(Ledger& ledger, std::int64_t bytes) const;

  std::filesystem::path root_;
  std::filesystem::path model_;
  std::optional<std::int64_t> max_bytes_;
  FileDescriptor in_use_;
  FileDescriptor pin_;
};

/// $XDG_CACHE_HOME/cleave/weights, unless `options` name a folder.
std::filesystem::path weight_cache_folder(const protocol::WeightCacheOptions& options);

/// A hint that outlives the command: the partitions or shards that its ranks of a role had, whose weights it
/// is likely to have on disk. Failures are ignored.
struct PartitionNote {
  protocol::WeightCacheOptions cache;
  const char* role;
  int cluster_ranks;  // of that role; a note from another layout is no use

  void write(const std::vector<int>& partitions) const;
  std::vector<int> read() const;
};

}  // namespace cleave::host
