#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "exchange/peer_group.hpp"
#include "models/model.hpp"
#include "protocol/turn.hpp"

namespace cleave::ranks {

/// A copy, with the leader's entry that it reads or fills.
struct EntryCopy {
  protocol::BlockCopy copy;
  std::span<int> entry;
};

/// The payload of an entry of the disk cache, on its way to or from the KV cache.
class DiskEntry {
 public:
  /// Its memory is not touched yet.
  DiskEntry(std::int64_t block_bytes, std::int64_t bytes)
      : block_bytes_(block_bytes),
        words_(std::make_unique_for_overwrite<int[]>(bytes / sizeof(int))),
        size_(bytes / sizeof(int)) {}

  std::span<std::byte> bytes() const { return std::as_writable_bytes(std::span(words_.get(), size_)); }
  EntryCopy next_copy(cache::Block block, bool is_restore) {
    const std::int64_t offset = std::exchange(offset_, offset_ + protocol::BlockCopy::kMaxBytes);
    return {{block, offset, is_restore}, {words_.get(), size_}};
  }
  bool is_copied() const { return offset_ >= block_bytes_; }

 private:
  std::int64_t block_bytes_;
  std::unique_ptr<int[]> words_;
  std::size_t size_;
  std::int64_t offset_ = 0;
};

/// Runs a BlockCopy on one shard. Only the leader uses the disk, so an entry there is whole or absent.
///
/// An entry is each shard's block in turn, padded to whole words. Where all shards hold the same, as with
/// MLA's latents, it is the leader's alone.
class BlockCopier {
 public:
  BlockCopier(Device& device, const cache::KvCache& cache, exchange::PeerGroup& peers,
              const models::Architecture& architecture, DType dtype);

  // These are thread-safe.
  std::int64_t entry_bytes(bool is_state) const;
  DiskEntry make_entry(bool is_state) const;
  /// Differs between two replicas of one model that could not read each other's entries.
  std::string describe_entries() const;

  void begin(const protocol::BlockCopy& copy, std::span<int> entry);
  bool is_busy() const { return copy_.has_value(); }
  /// Returns whether it did anything.
  bool advance();

 private:
  /// 0 beyond the end of the shard's block.
  std::int64_t piece_bytes(const protocol::BlockCopy& copy, int shard) const;
  std::span<int> piece_in(std::span<int> entry, const protocol::BlockCopy& copy, int shard) const;

  Device& device_;
  const cache::KvCache& cache_;
  exchange::PeerGroup& peers_;
  std::array<std::vector<std::int64_t>, 2> part_bytes_;  // of an entry, for a page and for a state slot
  std::optional<protocol::BlockCopy> copy_;
  std::span<int> own_piece_;
  std::vector<int> follower_piece_;
};

}  // namespace cleave::ranks
