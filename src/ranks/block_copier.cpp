#include "ranks/block_copier.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::ranks {
namespace {

std::int64_t words_in(std::int64_t bytes) { return ceil_div<std::int64_t>(bytes, sizeof(int)); }

}  // namespace

BlockCopier::BlockCopier(Device& device, const cache::KvCache& cache, exchange::PeerGroup& peers,
                         const cache::CacheLayout& whole, const cache::CacheLayout& own, DType dtype)
    : device_(device), cache_(cache), peers_(peers) {
  const auto kind_of = [&](std::int64_t own_bytes, std::int64_t whole_bytes) {
    return Kind{own_bytes, own_bytes == whole_bytes ? 1 : peers.shard().count};
  };
  kinds_ = {kind_of(own.page_bytes(device, dtype), whole.page_bytes(device, dtype)),
            kind_of(own.state_bytes(dtype), whole.state_bytes(dtype))};
}

std::int64_t BlockCopier::entry_bytes(bool is_state) const {
  return kinds_[is_state].parts * round_up<std::int64_t>(kinds_[is_state].block_bytes, sizeof(int));
}

std::string BlockCopier::describe_entries() const {
  const auto [page, state] = kinds_;
  return fmt::format("{} x {}, {} x {}", page.parts, page.block_bytes, state.parts, state.block_bytes);
}

std::int64_t BlockCopier::piece_bytes(const protocol::BlockCopy& copy) const {
  return std::min<std::int64_t>(kinds_[copy.block.is_state].block_bytes - copy.offset,
                                protocol::BlockCopy::kMaxBytes);
}

void BlockCopier::begin(const protocol::BlockCopy& copy, std::span<int> entry) {
  const std::int64_t bytes = piece_bytes(copy);
  if (bytes <= 0) throw Error("a copy came for bytes beyond its block");
  const Kind kind = kinds_[copy.block.is_state];
  const auto piece_of = [&](int shard) {
    return entry.subspan(shard % kind.parts * words_in(kind.block_bytes) + words_in(copy.offset),
                         words_in(bytes));
  };
  const int shard = peers_.shard().index;
  const int shards = peers_.shard().count;
  copy_ = copy;
  if (shard > 0) follower_piece_.resize(words_in(bytes));
  own_piece_ = shard > 0 ? follower_piece_ : piece_of(0);

  if (copy.is_restore) {
    if (shard > 0) return peers_.receive(0, own_piece_);
    for (int peer = 1; peer < shards; ++peer) peers_.send(peer, piece_of(peer));
  } else if (shard < kind.parts) {
    own_piece_.back() = 0;  // the padding
    device_.download_bytes(cache_.regions(copy.block, copy.offset, bytes),
                           std::as_writable_bytes(own_piece_).first(bytes));
    if (shard > 0) return peers_.send(0, own_piece_);
    for (int peer = 1; peer < kind.parts; ++peer) peers_.receive(peer, piece_of(peer));
  }
}

bool BlockCopier::advance() {
  const bool has_moved = peers_.advance();
  if (!copy_ || !peers_.is_idle()) return has_moved;
  const protocol::BlockCopy copy = *copy_;
  copy_.reset();
  if (copy.is_restore)
    device_.upload_bytes(std::as_bytes(own_piece_),
                         cache_.regions(copy.block, copy.offset, piece_bytes(copy)));
  return true;
}

}  // namespace cleave::ranks
