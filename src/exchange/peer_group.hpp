#pragma once

#include <array>
#include <deque>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "tensor/device.hpp"
#include "tensor/gather.hpp"
#include "transport/link.hpp"

namespace cleave::exchange {

/// Gathers, broadcasts and single copies among the tensor-parallel shards of one replica. It never blocks,
/// and it only copies, as an all-reduce would make the bits depend on the layout.
///
/// Both ends must post a copy, in the same order and with the same shape. Its memory must stay until the
/// group is idle. Copies that are posted together travel in one message, and so cost one latency.
class PeerGroup {
 public:
  /// Of each channel's slots, the lower shard sends in the first half and the higher in the second. The other
  /// end hands a slot back by publishing it empty.
  static constexpr int kSlotsEach = transport::Channel::kSlots / 2;

  PeerGroup(Device& device, const Shard& shard);

  /// Nothing goes to or comes from a shard until it is connected.
  void connect(int peer, std::shared_ptr<transport::Link> link);

  const Shard& shard() const { return shard_; }

  void all_gather(const Gather& gather);
  /// Only shard 0 gets the others' parts.
  void gather_on_leader(const Gather& gather);
  // These are in the host's memory.
  void send(int peer, std::span<int> words) { post(peer_at(peer).outgoing, words); }
  void receive(int peer, std::span<int> words) { post(peer_at(peer).incoming, words); }
  /// From shard 0 to the others.
  void broadcast(std::span<int> words);
  /// A barrier at which only shard 0 waits, and which needs no order among the copies. A follower calls it
  /// once, and gets true. Shard 0 calls it until it gets true, which is when all the others have been there.
  bool check_in(int barrier);

  bool is_idle() const;
  /// Moves whatever can move, and returns whether anything could, in which case it must be called again. A
  /// peer that is out of step loses its link.
  bool advance();

  /// Since the last call, but for gathers that reveal tokens.
  std::int64_t take_sent_bytes() { return std::exchange(sent_bytes_, 0); }
  std::int64_t take_received_bytes() { return std::exchange(received_bytes_, 0); }

 private:
  struct Copy {
    Tensor rows;  // those still to go
    bool on_host = false;
    bool is_secret = false;
    std::optional<int> barrier;  // in place of rows
  };

  struct Peer {
    std::shared_ptr<transport::Link> link;
    int first_own_slot = 0;
    std::deque<Copy> outgoing, incoming;
    int next_sent = 0;
    int next_taken = 0;
    std::array<bool, transport::Channel::kSlots> in_flight{};  // own slots that are not yet handed back
    std::array<std::span<std::byte>, transport::Channel::kSlots> arrived{};  // what is yet to be taken
    std::deque<int> emptied;  // slots of the peer's that have yet to go back
    std::set<int> barriers;   // at which it has checked in
  };

  Peer& peer_at(int shard) { return peers_[shard < shard_.index ? shard : shard - 1]; }
  static void post(std::deque<Copy>& copies, const Gather& gather, int shard);
  static void post(std::deque<Copy>& copies, std::span<int> words);
  template <typename Step>
  bool repeat_for_each(const Step& step);
  static bool note_arrival(Peer& peer);
  static bool hand_back_slot(Peer& peer);
  bool send_message(Peer& peer);
  std::int64_t pack_rows(Peer& peer, std::span<std::byte> outbox);
  bool take_piece(Peer& peer);
  void copy(Tensor from, Tensor to, bool on_host);

  Device& device_;
  Shard shard_;
  std::vector<Peer> peers_;
  std::int64_t sent_bytes_ = 0;
  std::int64_t received_bytes_ = 0;
};

}  // namespace cleave::exchange
