#include "exchange/expert_server.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace cleave {

std::vector<ExpertGroup> find_groups(const HeldExperts& experts, const wire::Item& item) {
  std::vector<ExpertGroup> groups;
  for (const wire::Group& group : item.groups) {
    const Expert* expert = experts.find(item.layer, group.expert);
    if (expert == nullptr) throw Error("expert {} of layer {} is not held here", group.expert, item.layer);
    groups.push_back({expert, group.routes});
  }
  return groups;
}

std::optional<ExpertServer::Work> ExpertServer::dispatch_recv() {
  std::erase_if(peers_, std::mem_fn(&Channel::is_lost));
  for (auto peer = peers_.begin(); peer != peers_.end();) {
    try {
      std::optional<Work> work = receive_from(**peer);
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

std::optional<ExpertServer::Work> ExpertServer::receive_from(Channel& channel) const {
  const std::optional<Channel::Arrival> arrival = channel.receive();
  if (!arrival) return std::nullopt;
  Work work{&channel, arrival->slot};
  work.rows = wire::read_item(arrival->bytes, format_, work.item);
  work.groups = find_groups(experts_, work.item);
  work.reply = wire::write_reply(work.item, format_, channel.outbox(work.slot));
  return work;
}

}  // namespace cleave
