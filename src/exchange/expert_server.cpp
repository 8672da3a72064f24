#include "exchange/expert_server.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace cleave {

std::optional<ExpertServer::Work> ExpertServer::dispatch_recv() {
  std::erase_if(peers_, std::mem_fn(&Channel::is_lost));
  for (auto peer = peers_.begin(); peer != peers_.end();) {
    try {
      std::optional<Work> work = receive_from(*peer);
      ++peer;
      if (!work) continue;
      std::rotate(peers_.begin(), peer, peers_.end());
      return work;
    } catch (const Error& error) {
      log::warning("dropped the link to an attention rank: {}", error.what());
      peer = peers_.erase(peer);
    }
  }
  return std::nullopt;
}

std::optional<ExpertServer::Work> ExpertServer::receive_from(const std::shared_ptr<Channel>& peer) const {
  const std::optional<Channel::Arrival> arrival = peer->receive();
  if (!arrival) return std::nullopt;
  Work work{wire::read_item(arrival->bytes, format_), peer, arrival->slot};
  for (const wire::Group& group : work.item.groups) {
    if (!placement_.holds(rank_, work.item.layer, group.expert)) {
      throw Error("expert {} of layer {} is not held here", group.expert, work.item.layer);
    }
  }
  work.reply = wire::write_reply(work.item, format_, peer->outbox(work.slot));
  return work;
}

}  // namespace cleave
