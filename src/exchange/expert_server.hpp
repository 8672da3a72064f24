#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "exchange/placement.hpp"
#include "exchange/wire.hpp"
#include "transport/channel.hpp"

namespace cleave {

/// An FFN rank's side of the exchange. It keeps nothing from one item to the next, and never blocks.
class ExpertServer {
 public:
  /// An item whose rows lie in the window, and whose results are to be written into the window.
  struct Work : wire::Received {
    std::shared_ptr<Channel> peer;  // keeps the window mapped, even if the peer is dropped meanwhile
    int slot = 0;
    wire::Draft reply;

    Tensor results() const { return reply.body.rows; }
  };

  ExpertServer(const Placement& placement, int rank, wire::Format format, Channels peers)
      : placement_(placement), rank_(rank), format_(format), peers_(std::move(peers)) {}

  const Channels& channels() const { return peers_; }

  /// An item from any peer, at any layer. A peer that has gone, or sends a malformed item, loses its link.
  std::optional<Work> dispatch_recv();
  /// Items may be answered in any order.
  static void combine_send(const Work& work) { work.peer->publish(work.slot, work.reply.bytes); }

 private:
  std::optional<Work> receive_from(const std::shared_ptr<Channel>& peer) const;

  const Placement& placement_;
  int rank_;
  wire::Format format_;
  Channels peers_;  // in rotation: the next to be asked is first
};

}  // namespace cleave
