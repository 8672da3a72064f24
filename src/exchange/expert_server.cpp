#include "exchange/expert_server.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"

namespace cleave::exchange {

void ExpertServer::connect(std::shared_ptr<transport::Link> peer) { peers_.push_back(std::move(peer)); }

std::optional<ExpertServer::Work> ExpertServer::dispatch_recv() {
  for (auto peer = peers_.begin(); peer != peers_.end(); ++peer) {
    try {
      if (std::optional<Work> work = receive_from(*peer)) {
        std::rotate(peers_.begin(), peer + 1, peers_.end());
        return work;
      }
    } catch (const Error& error) {
      (*peer)->cut(fmt::format("a malformed item came: {}", error.what()));
    }
  }
  std::erase_if(peers_, std::mem_fn(&transport::Link::is_lost));
  return std::nullopt;
}

std::optional<ExpertServer::Work> ExpertServer::receive_from(
    const std::shared_ptr<transport::Link>& peer) const {
  const std::optional<transport::Channel::Arrival> arrival = peer->is_lost() ? std::nullopt : peer->receive();
  if (!arrival) return std::nullopt;
  if (peer->received().messages - peer->sent().messages > transport::Channel::kSlots)
    throw Error("more items are unanswered than there are slots");
  Work work{wire::read_item(arrival->bytes, format_), peer, arrival->slot};
  for (const wire::Group& group : work.item.groups) {
    if (!holds_(work.item.layer, group.expert)) {
      throw Error("expert {} of layer {} is not held here", group.expert, work.item.layer);
    }
  }
  work.reply = wire::write_reply(work.item, format_, peer->outbox(work.slot));
  for (Tensor* rows : {&work.rows, &work.reply.body.rows}) *rows = wire::on_device(*rows, *peer);
  return work;
}

}  // namespace cleave::exchange
