#include "exchange/peer_group.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"

namespace cleave {
namespace {

/// As many of the first rows of `rest` as fit `bytes`, laid out there.
Tensor piece_in(std::span<std::byte> bytes, Tensor rest) {
  const std::int64_t rows = std::ssize(bytes) / row_bytes(rest.dtype, rest.cols);
  expect(rows > 0, "a whole row in a piece");
  return Tensor::contiguous(bytes.data(), rest.dtype,
                            static_cast<int>(std::min<std::int64_t>(rows, rest.rows)), rest.cols);
}

template <typename Parcels>
Tensor cut_off(Parcels& parcels, int rows) {
  Tensor& rest = parcels.front().rows;
  const Tensor first = std::exchange(rest, rest.slice_rows(rows, rest.rows - rows)).slice_rows(0, rows);
  if (rest.rows == 0) parcels.pop_front();
  return first;
}

}  // namespace

PeerGroup::PeerGroup(Device& device, int shard, const Channels& peers)
    : device_(device), shard_{shard, static_cast<int>(peers.size()) + 1} {
  for (const auto& channel : peers) links_.push_back({channel, std::ssize(links_) < shard ? kSlotsEach : 0});
}

void PeerGroup::swap_rows(std::span<const Tensor> outgoing, std::span<const Tensor> incoming) {
  for (int peer = 0; Link & link : links_) {
    if (peer == shard_.index) ++peer;
    if (outgoing[peer].rows > 0) link.outgoing.push_back({outgoing[peer]});
    if (incoming[peer].rows > 0) link.incoming.push_back({incoming[peer]});
    ++peer;
  }
  advance();
  device_.copy(outgoing[shard_.index], incoming[shard_.index]);
}

void PeerGroup::broadcast(std::span<int> words) {
  static_assert(sizeof(int) == size_of(DType::float32));
  const Parcel parcel{Tensor::contiguous(std::as_writable_bytes(words).data(), DType::float32,
                                         static_cast<int>(words.size()), 1),
                      true};
  if (shard_.index > 0) return links_.front().incoming.push_back(parcel);
  for (Link& link : links_) link.outgoing.push_back(parcel);
}

bool PeerGroup::is_idle() const {
  return std::ranges::all_of(links_,
                             [](const Link& link) { return link.outgoing.empty() && link.incoming.empty(); });
}

bool PeerGroup::advance() {
  bool moved = false;
  for (Link& link : links_) {
    while (const std::optional<Channel::Arrival> arrival = link.channel->receive()) {
      if (!std::exchange(link.is_away.at(arrival->slot), false))
        link.arrived.at(arrival->slot) = arrival->bytes;
    }
    while (send_piece(link) || take_piece(link)) moved = true;
  }
  return moved;
}

bool PeerGroup::send_piece(Link& link) {
  const int slot = link.first_own_slot + link.next_sent;
  if (link.outgoing.empty() || std::exchange(link.is_away.at(slot), true)) return false;
  const auto [rest, on_host] = link.outgoing.front();
  const Tensor piece = piece_in(link.channel->outbox(slot), rest);
  copy(cut_off(link.outgoing, piece.rows), piece, on_host);
  link.channel->publish(slot, piece.rows * piece.stride_bytes);
  link.next_sent = (link.next_sent + 1) % kSlotsEach;
  return true;
}

bool PeerGroup::take_piece(Link& link) {
  const int slot = kSlotsEach - link.first_own_slot + link.next_taken;
  if (link.incoming.empty() || link.arrived.at(slot).empty()) return false;
  const auto [rest, on_host] = link.incoming.front();
  const Tensor piece = piece_in(std::exchange(link.arrived.at(slot), {}), rest);
  copy(piece, cut_off(link.incoming, piece.rows), on_host);
  link.channel->publish(slot, 0);
  link.next_taken = (link.next_taken + 1) % kSlotsEach;
  return true;
}

void PeerGroup::copy(Tensor from, Tensor to, bool on_host) {
  if (on_host) {
    std::memcpy(to.data, from.data, from.rows * from.stride_bytes);
  } else {
    device_.copy(from, to);
  }
}

}  // namespace cleave
