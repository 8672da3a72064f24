#include "exchange/peer_group.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "exchange/wire.hpp"

namespace cleave::exchange {
namespace {

/// As many of the first rows of `rest` as fit `bytes`, laid out there.
Tensor piece_in(std::span<std::byte> bytes, Tensor rest) {
  const std::int64_t rows = std::ssize(bytes) / row_bytes(rest.dtype, rest.cols);
  if (rows == 0) throw Error("a piece of {} bytes has no whole row", bytes.size());
  return Tensor::contiguous(bytes.data(), rest.dtype,
                            static_cast<int>(std::min<std::int64_t>(rows, rest.rows)), rest.cols);
}

template <typename Copies>
Tensor pop_rows(Copies& copies, int rows) {
  Tensor& rest = copies.front().rows;
  const Tensor first = std::exchange(rest, rest.slice_rows(rows, rest.rows - rows)).slice_rows(0, rows);
  if (rest.rows == 0) copies.pop_front();
  return first;
}

}  // namespace

PeerGroup::PeerGroup(Device& device, Shard shard) : device_(device), shard_(shard), peers_(shard.count - 1) {
  for (Peer& lower : std::span(peers_).first(shard.index)) lower.first_own_slot = kSlotsEach;
}

void PeerGroup::connect(int peer, std::shared_ptr<transport::Link> link) {
  if (peer < 0 || peer >= shard_.count || peer == shard_.index) throw Error("there is no shard {}", peer);
  peer_at(peer).link = std::move(link);
}

void PeerGroup::swap_rows(std::span<const Tensor> outgoing, std::span<const Tensor> incoming) {
  for (int shard = 0; Peer & peer : peers_) {
    if (shard == shard_.index) ++shard;
    if (outgoing[shard].rows > 0) peer.outgoing.push_back({outgoing[shard]});
    if (incoming[shard].rows > 0) peer.incoming.push_back({incoming[shard]});
    ++shard;
  }
  advance();
  device_.copy(outgoing[shard_.index], incoming[shard_.index]);
}

PeerGroup::Copy PeerGroup::copy_of(std::span<int> words) {
  static_assert(sizeof(int) == size_of(DType::float32));
  return {Tensor::contiguous(std::as_writable_bytes(words).data(), DType::float32,
                             static_cast<int>(words.size()), 1),
          true};
}

void PeerGroup::broadcast(std::span<int> words) {
  if (shard_.index > 0) return receive(0, words);
  for (int peer = 1; peer < shard_.count; ++peer) send(peer, words);
}

bool PeerGroup::is_idle() const {
  return std::ranges::all_of(peers_,
                             [](const Peer& peer) { return peer.outgoing.empty() && peer.incoming.empty(); });
}

bool PeerGroup::advance() {
  bool moved = false;
  for (Peer& peer : peers_) {
    try {
      moved |= peer.link && !peer.link->is_lost() && advance(peer);
    } catch (const Error& error) {
      peer.link->cut(error.what());
    }
  }
  return moved;
}

bool PeerGroup::advance(Peer& peer) {
  while (const std::optional<transport::Channel::Arrival> arrival = peer.link->receive()) {
    if (!std::exchange(peer.in_flight.at(arrival->slot), false))
      peer.arrived.at(arrival->slot) = arrival->bytes;
  }
  bool moved = false;
  while (send_piece(peer) || take_piece(peer)) moved = true;
  return moved;
}

bool PeerGroup::send_piece(Peer& peer) {
  const int slot = peer.first_own_slot + peer.next_sent;
  if (peer.outgoing.empty() || std::exchange(peer.in_flight.at(slot), true)) return false;
  const auto [rest, on_host] = peer.outgoing.front();
  const Tensor piece = piece_in(peer.link->outbox(slot), rest);
  copy(pop_rows(peer.outgoing, piece.rows), on_host ? piece : wire::on_device(piece, *peer.link), on_host);
  const std::int64_t bytes = piece.rows * piece.stride_bytes;
  peer.link->publish_rows(slot, on_host ? bytes : 0, bytes);
  peer.next_sent = (peer.next_sent + 1) % kSlotsEach;
  return true;
}

bool PeerGroup::take_piece(Peer& peer) {
  const int slot = kSlotsEach - peer.first_own_slot + peer.next_taken;
  if (peer.incoming.empty() || peer.arrived.at(slot).empty()) return false;
  const auto [rest, on_host] = peer.incoming.front();
  const Tensor piece = piece_in(std::exchange(peer.arrived.at(slot), {}), rest);
  copy(on_host ? piece : wire::on_device(piece, *peer.link), pop_rows(peer.incoming, piece.rows), on_host);
  peer.link->publish(slot, 0);
  peer.next_taken = (peer.next_taken + 1) % kSlotsEach;
  return true;
}

void PeerGroup::copy(Tensor from, Tensor to, bool on_host) {
  if (on_host) {
    std::memcpy(to.data, from.data, from.rows * from.stride_bytes);
  } else {
    device_.copy(from, to);
  }
}

}  // namespace cleave::exchange
