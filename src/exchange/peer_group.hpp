#pragma once

#include <array>
#include <deque>
#include <span>
#include <vector>

#include "base/shard.hpp"
#include "tensor/device.hpp"
#include "transport/link.hpp"

namespace cleave::exchange {

/// All-to-all, broadcast and single copies among the tensor-parallel shards of one replica. It never blocks,
/// and it only copies, as an all-reduce would make the bits depend on the layout.
///
/// Both ends must post a copy, in the same order and with the same shape. Its memory must stay until the
/// group is idle.
class PeerGroup {
 public:
  /// Of each channel's slots, the lower shard sends in the first half and the higher in the second. The other
  /// end hands a slot back by publishing it empty.
  static constexpr int kSlotsEach = transport::Channel::kSlots / 2;

  PeerGroup(Device& device, Shard shard);

  /// Nothing goes to or comes from a shard until it is connected.
  void connect(int peer, std::shared_ptr<transport::Link> link);

  Shard shard() const { return shard_; }

  /// Starts an all-to-all, this shard included. Both lists are by shard.
  void swap_rows(std::span<const Tensor> outgoing, std::span<const Tensor> incoming);
  // These are in the host's memory.
  void send(int peer, std::span<int> words) { peer_at(peer).outgoing.push_back(copy_of(words)); }
  void receive(int peer, std::span<int> words) { peer_at(peer).incoming.push_back(copy_of(words)); }
  /// From shard 0 to the others.
  void broadcast(std::span<int> words);

  bool is_idle() const;
  /// Moves whatever can move, and returns whether anything could. A peer that is out of step loses its link.
  bool advance();

 private:
  struct Copy {
    Tensor rows;  // those still to go
    bool on_host = false;
  };

  struct Peer {
    std::shared_ptr<transport::Link> link;
    int first_own_slot = 0;
    std::deque<Copy> outgoing, incoming;
    int next_sent = 0;
    int next_taken = 0;
    std::array<bool, transport::Channel::kSlots> in_flight{};  // own slots that are not yet handed back
    std::array<std::span<std::byte>, transport::Channel::kSlots> arrived{};
  };

  static Copy copy_of(std::span<int> words);
  Peer& peer_at(int shard) { return peers_[shard < shard_.index ? shard : shard - 1]; }
  bool advance(Peer& peer);
  bool send_piece(Peer& peer);
  bool take_piece(Peer& peer);
  void copy(Tensor from, Tensor to, bool on_host);

  Device& device_;
  Shard shard_;
  std::vector<Peer> peers_;
};

}  // namespace cleave::exchange
