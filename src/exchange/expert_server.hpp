#pragma once

#include <optional>
#include <vector>

#include "exchange/placement.hpp"
#include "exchange/wire.hpp"
#include "transport/channel.hpp"

namespace cleave {

/// An item's experts. Throws if one of them is not held.
std::vector<ExpertGroup> find_groups(const HeldExperts& experts, const wire::Item& item);

/// An FFN rank's side of the exchange. It keeps nothing from one item to the next, and never blocks.
class ExpertServer {
 public:
  /// An item, checked. Its rows are read from the window, and its results are written into the window.
  struct Work {
    Channel* channel = nullptr;
    int slot = 0;
    wire::Item item;
    std::vector<ExpertGroup> groups;
    Tensor rows;
    wire::Message reply;

    ExpertArgs args() const { return {rows, groups, item.row_of_route, reply.rows}; }
  };

  ExpertServer(const HeldExperts& experts, wire::RowFormat format, Channels peers) : experts_(experts), format_(format), peers_(std::move(peers)) {}

  const Channels& channels() const { return peers_; }

  /// An item from any peer, in rotation. A peer that has gone, or sends a malformed item, loses its link.
  std::optional<Work> dispatch_recv();
  static void combine_send(const Work& work) { work.channel->publish(work.slot, work.reply.bytes); }

 private:
  std::optional<Work> receive_from(Channel& channel) const;

  const HeldExperts& experts_;
  wire::RowFormat format_;
  Channels peers_;  // next to be served first
};

}  // namespace cleave
