#include "exchange/peer_group.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "base/error.hpp"
#include "exchange/wire.hpp"

namespace cleave::exchange {
namespace {

/// A message of rows has an even size, which tells the two apart.
constexpr std::int64_t kCheckInBytes = sizeof(int) + 1;

/// As many of the first rows of `rest` as fit `bytes`, laid out there.
Tensor piece_in(std::span<std::byte> bytes, Tensor rest) {
  const std::int64_t rows = std::ssize(bytes) / row_bytes(rest.dtype, rest.cols);
  if (rows == 0) throw Error("a piece of {} bytes has no whole row", bytes.size());
  return Tensor::contiguous(bytes.data(), rest.dtype,
                            static_cast<int>(std::min<std::int64_t>(rows, rest.rows)), rest.cols);
}

std::int64_t bytes_of(Tensor piece) { return piece.rows * piece.stride_bytes; }

/// The pieces of a message begin on cache lines.
std::span<std::byte> after(Tensor piece, std::span<std::byte> bytes) {
  return bytes.subspan(std::min<std::int64_t>(round_up(bytes_of(piece), kCacheLineBytes), std::ssize(bytes)));
}

template <typename Copies>
Tensor pop_rows(Copies& copies, int rows) {
  Tensor& rest = copies.front().rows;
  const Tensor first = std::exchange(rest, rest.slice_rows(rows, rest.rows - rows)).slice_rows(0, rows);
  if (rest.rows == 0) copies.pop_front();
  return first;
}

}  // namespace

PeerGroup::PeerGroup(Device& device, const Shard& shard)
    : device_(device), shard_(shard), peers_(shard.count - 1) {
  for (Peer& lower : std::span(peers_).first(shard.index)) lower.first_own_slot = kSlotsEach;
}

void PeerGroup::connect(int peer, std::shared_ptr<transport::Link> link) {
  if (peer < 0 || peer >= shard_.count || peer == shard_.index) throw Error("there is no shard {}", peer);
  peer_at(peer).link = std::move(link);
}

void PeerGroup::post(std::deque<Copy>& copies, const Gather& gather, int shard) {
  const Tensor part = gather.parts[shard];
  if (part.rows > 0 && part.cols > 0) copies.push_back({part, /*on_host=*/false, gather.reveals_tokens});
}

void PeerGroup::all_gather(const Gather& gather) {
  for (int peer = 0; peer < shard_.count; ++peer) {
    if (peer == shard_.index) continue;
    post(peer_at(peer).outgoing, gather, shard_.index);
    post(peer_at(peer).incoming, gather, peer);
  }
}

void PeerGroup::gather_on_leader(const Gather& gather) {
  if (shard_.index > 0) return post(peer_at(0).outgoing, gather, shard_.index);
  for (int peer = 1; peer < shard_.count; ++peer) post(peer_at(peer).incoming, gather, peer);
}

void PeerGroup::post(std::deque<Copy>& copies, std::span<int> words) {
  static_assert(sizeof(int) == size_of(DType::float32));
  if (words.empty()) return;
  copies.push_back({Tensor::contiguous(std::as_writable_bytes(words).data(), DType::float32,
                                       static_cast<int>(words.size()), 1),
                    /*on_host=*/true});
}

void PeerGroup::broadcast(std::span<int> words) {
  if (shard_.index > 0) return receive(0, words);
  for (int peer = 1; peer < shard_.count; ++peer) send(peer, words);
}

bool PeerGroup::check_in(int barrier) {
  if (shard_.index > 0) {
    peer_at(0).outgoing.push_back({.on_host = true, .barrier = barrier});
    return true;
  }
  if (!std::ranges::all_of(peers_, [&](const Peer& peer) { return peer.barriers.contains(barrier); }))
    return false;
  for (Peer& peer : peers_) peer.barriers.erase(barrier);
  return true;
}

bool PeerGroup::is_idle() const {
  return std::ranges::all_of(peers_,
                             [](const Peer& peer) { return peer.outgoing.empty() && peer.incoming.empty(); });
}

/// Calls `step` for each connected peer until it returns false, and returns whether it ever did anything.
template <typename Step>
bool PeerGroup::repeat_for_each(const Step& step) {
  bool moved = false;
  for (Peer& peer : peers_) {
    try {
      while (peer.link && !peer.link->is_lost() && step(peer)) moved = true;
    } catch (const Error& error) {
      peer.link->cut(error.what());
    }
  }
  return moved;
}

// A slot goes back in the call after the one that emptied it. That is usually just after the next rows have
// left, when this shard would only wait, so over TCP its system call delays nothing.
bool PeerGroup::advance() {
  repeat_for_each(note_arrival);
  const bool has_sent = repeat_for_each(std::bind_front(&PeerGroup::send_message, this));
  repeat_for_each(hand_back_slot);
  return repeat_for_each(std::bind_front(&PeerGroup::take_piece, this)) || has_sent;
}

bool PeerGroup::note_arrival(Peer& peer) {
  const std::optional<transport::Channel::Arrival> arrival = peer.link->receive();
  if (arrival && !std::exchange(peer.in_flight.at(arrival->slot), false))
    peer.arrived.at(arrival->slot) = arrival->bytes;
  return arrival.has_value();
}

bool PeerGroup::hand_back_slot(Peer& peer) {
  if (peer.emptied.empty()) return false;
  peer.link->publish(peer.emptied.front(), 0);
  peer.emptied.pop_front();
  return true;
}

bool PeerGroup::send_message(Peer& peer) {
  const int slot = peer.first_own_slot + peer.next_sent;
  if (peer.outgoing.empty() || std::exchange(peer.in_flight.at(slot), true)) return false;
  const std::span<std::byte> outbox = peer.link->outbox(slot);
  const Copy first = peer.outgoing.front();
  if (first.barrier) {
    std::memcpy(outbox.data(), &*first.barrier, sizeof(int));
    peer.outgoing.pop_front();
  }
  const std::int64_t bytes = first.barrier ? kCheckInBytes : pack_rows(peer, outbox);
  peer.link->publish_rows(slot, first.on_host ? bytes : 0, bytes);
  peer.next_sent = (peer.next_sent + 1) % kSlotsEach;
  return true;
}

/// As many of the outgoing rows as fit and lie in one kind of memory. Returns the message's size.
std::int64_t PeerGroup::pack_rows(Peer& peer, std::span<std::byte> outbox) {
  const bool on_host = peer.outgoing.front().on_host;
  for (std::span<std::byte> room = outbox;;) {
    const Tensor piece = piece_in(room, peer.outgoing.front().rows);
    if (!peer.outgoing.front().is_secret) sent_bytes_ += bytes_of(piece);
    copy(pop_rows(peer.outgoing, piece.rows), on_host ? piece : wire::on_device(piece, *peer.link), on_host);
    room = after(piece, room);
    const auto fits = [&](const Copy& next) {
      return !next.barrier && next.on_host == on_host &&
             row_bytes(next.rows.dtype, next.rows.cols) <= std::ssize(room);
    };
    if (peer.outgoing.empty() || !fits(peer.outgoing.front()))
      return piece.data - outbox.data() + bytes_of(piece);
  }
}

bool PeerGroup::take_piece(Peer& peer) {
  const int slot = kSlotsEach - peer.first_own_slot + peer.next_taken;
  std::span<std::byte>& message = peer.arrived.at(slot);
  if (std::ssize(message) == kCheckInBytes) {
    int barrier = 0;
    std::memcpy(&barrier, std::exchange(message, {}).data(), sizeof barrier);
    peer.barriers.insert(barrier);
  } else {
    if (peer.incoming.empty() || message.empty()) return false;
    const Copy next = peer.incoming.front();
    const Tensor piece = piece_in(message, next.rows);
    copy(next.on_host ? piece : wire::on_device(piece, *peer.link), pop_rows(peer.incoming, piece.rows),
         next.on_host);
    if (!next.is_secret) received_bytes_ += bytes_of(piece);
    message = after(piece, message);
    if (!message.empty()) return true;
  }
  peer.emptied.push_back(slot);
  peer.next_taken = (peer.next_taken + 1) % kSlotsEach;
  return true;
}

void PeerGroup::copy(Tensor from, Tensor to, bool on_host) {
  if (on_host) {
    std::memcpy(to.data, from.data, bytes_of(from));
  } else {
    device_.copy(from, to);
  }
}

}  // namespace cleave::exchange
