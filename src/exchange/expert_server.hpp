#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "exchange/wire.hpp"
#include "placement/placement.hpp"
#include "transport/link.hpp"

namespace cleave::exchange {

/// An FFN rank's side of dispatch and combine. It keeps nothing from one item to the next, and never blocks.
class ExpertServer {
 public:
  /// An item to run. Its rows lie in the link's window, and its results are written there.
  struct Work : wire::Received {
    std::shared_ptr<transport::Link> peer;  // keeps the window mapped, even if the peer is dropped meanwhile
    int slot = 0;
    wire::Outgoing reply;

    Tensor results() const { return reply.body.rows; }
  };

  /// Must allow for a layer or an expert that does not exist.
  using Holds = std::function<bool(int layer, int expert)>;

  ExpertServer(Holds holds, wire::Format format) : holds_(std::move(holds)), format_(format) {}
  ExpertServer(const placement::Placement& placement, int holder, wire::Format format)
      : ExpertServer(std::bind_front(&placement::Placement::holds, &placement, holder), format) {}

  /// Serves a peer until its link is lost.
  void connect(std::shared_ptr<transport::Link> peer);
  int peers() const { return static_cast<int>(peers_.size()); }

  /// An item from any peer, at any layer. A peer that sends a malformed one loses its link.
  std::optional<Work> dispatch_recv();
  /// Items may be answered in any order.
  static void combine_send(const Work& work) {
    work.peer->publish_rows(work.slot, work.reply.head_bytes, work.reply.bytes);
  }

 private:
  std::optional<Work> receive_from(const std::shared_ptr<transport::Link>& peer) const;

  Holds holds_;
  wire::Format format_;
  std::vector<std::shared_ptr<transport::Link>> peers_;  // round robin: the next to be polled is first
};

}  // namespace cleave::exchange
