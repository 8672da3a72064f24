#include "ranks/block_copier.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::ranks {
namespace {

std::int64_t words_in(std::int64_t bytes) { return ceil_div<std::int64_t>(bytes, sizeof(int)); }

}  // namespace

BlockCopier::BlockCopier(Device& device, const cache::KvCache& cache, exchange::PeerGroup& peers,
                         const models::Architecture& architecture, DType dtype)
    : device_(device), cache_(cache), peers_(peers) {
  const auto bytes_of = [&](const Shard& shard) {
    const cache::CacheLayout layout = architecture.cache_of(shard);
    return std::array{layout.page_bytes(device, dtype), layout.state_bytes(dtype)};
  };
  const std::array whole = bytes_of({});
  for (int shard = 0; shard < peers.shard().count; ++shard) {
    const std::array own = bytes_of(peers.shard().peer(shard));
    for (const bool is_state : {false, true}) {
      const bool leader_has_all = shard > 0 && part_bytes_[is_state].front() == whole[is_state];
      if (!leader_has_all) part_bytes_[is_state].push_back(own[is_state]);
    }
  }
}

std::int64_t BlockCopier::entry_bytes(bool is_state) const {
  std::int64_t bytes = 0;
  for (const std::int64_t part : part_bytes_[is_state]) bytes += round_up<std::int64_t>(part, sizeof(int));
  return bytes;
}

DiskEntry BlockCopier::make_entry(bool is_state) const {
  return {std::ranges::max(part_bytes_[is_state]), entry_bytes(is_state)};
}

std::string BlockCopier::describe_entries() const {
  return fmt::format("{}, {}", fmt::join(part_bytes_[0], " + "), fmt::join(part_bytes_[1], " + "));
}

std::int64_t BlockCopier::piece_bytes(const protocol::BlockCopy& copy, int shard) const {
  const std::vector<std::int64_t>& parts = part_bytes_[copy.block.is_state];
  return std::clamp<std::int64_t>(parts[shard % parts.size()] - copy.offset, 0,
                                  protocol::BlockCopy::kMaxBytes);
}

std::span<int> BlockCopier::piece_in(std::span<int> entry, const protocol::BlockCopy& copy, int shard) const {
  const std::vector<std::int64_t>& parts = part_bytes_[copy.block.is_state];
  std::int64_t first = words_in(copy.offset);
  for (const std::int64_t earlier : std::span(parts).first(shard % parts.size())) first += words_in(earlier);
  const std::int64_t words = words_in(piece_bytes(copy, shard));
  return words > 0 ? entry.subspan(first, words) : std::span<int>{};
}

void BlockCopier::begin(const protocol::BlockCopy& copy, std::span<int> entry) {
  if (copy.offset >= std::ranges::max(part_bytes_[copy.block.is_state]))
    throw Error("a copy came for bytes beyond its block");
  const int shard = peers_.shard().index;
  const std::int64_t bytes = piece_bytes(copy, shard);
  const int senders = static_cast<int>(part_bytes_[copy.block.is_state].size());
  copy_ = copy;
  if (shard > 0) follower_piece_.resize(words_in(bytes));
  own_piece_ = shard > 0 ? follower_piece_ : piece_in(entry, copy, 0);

  if (copy.is_restore) {
    if (shard > 0) return peers_.receive(0, own_piece_);
    for (int peer = 1; peer < peers_.shard().count; ++peer) peers_.send(peer, piece_in(entry, copy, peer));
  } else if (shard < senders) {
    if (bytes > 0) {
      own_piece_.back() = 0;  // the padding
      device_.download_bytes(cache_.regions(copy.block, copy.offset, bytes),
                             std::as_writable_bytes(own_piece_).first(bytes));
    }
    if (shard > 0) return peers_.send(0, own_piece_);
    for (int peer = 1; peer < senders; ++peer) peers_.receive(peer, piece_in(entry, copy, peer));
  }
}

bool BlockCopier::advance() {
  const bool has_moved = peers_.advance();
  if (!copy_ || !peers_.is_idle()) return has_moved;
  const protocol::BlockCopy copy = *copy_;
  copy_.reset();
  if (copy.is_restore && !own_piece_.empty())
    device_.upload_bytes(std::as_bytes(own_piece_),
                         cache_.regions(copy.block, copy.offset, piece_bytes(copy, peers_.shard().index)));
  return true;
}

}  // namespace cleave::ranks
