#include "cluster/rank_links.hpp"

#include <algorithm>
#include <iterator>
#include <map>

#include <unistd.h>

#include "base/timing.hpp"
#include "cluster/secrets.hpp"
#include "transport/mailbox.hpp"
#include "transport/ucx.hpp"

namespace cleave {
namespace {

using Way = protocol::Link::Way;

template <typename Command>
Command await(FrontEndLink& front_end) {
  while (true) {
    if (std::optional<protocol::Command> command = front_end.receive())
      return std::get<Command>(std::move(*command));
    front_end.wait({});
  }
}

class Linker {
 public:
  explicit Linker(const std::string& ucx_ip) : mailbox_(unique_name()) {
    if (!ucx_ip.empty()) network_.emplace(ucx_ip);
  }

  protocol::Whereabouts whereabouts() const {
    return {::getpid(), mailbox_.name(), network_ ? network_->address() : ""};
  }

  /// The places of windows that are yet to come are filled by `collect`.
  void open(const std::vector<protocol::Link>& links, Channels& channels) {
    channels.resize(links.size());
    for (std::size_t i = 0; i < links.size(); ++i) {
      if (links[i].way == Way::take_window) {
        awaited_[links[i].key] = &channels[i];
      } else {
        channels[i] = links[i].way == Way::ucx ? connect(links[i]) : give_window(links[i]);
      }
    }
  }

  void collect() {
    while (!awaited_.empty()) {
      std::optional<Mailbox::Parcel> parcel = mailbox_.collect();
      if (!parcel) continue;
      if (const auto place = awaited_.extract(parcel->key))
        *place.mapped() = open_window(std::move(parcel->end));
    }
  }

 private:
  std::shared_ptr<Channel> connect(const protocol::Link& link) {
    if (!network_) throw Error("it was given a UCX link, but no address for it");
    return network_->connect(link.peer, link.key, link.window_bytes);
  }

  static std::shared_ptr<Channel> give_window(const protocol::Link& link) {
    auto [ours, theirs] = make_window(link.window_bytes);
    Mailbox::post(link.peer, {link.key, std::move(theirs)});
    return open_window(std::move(ours));
  }

  Mailbox mailbox_;
  std::optional<UcxNetwork> network_;
  std::map<LinkKey, std::shared_ptr<Channel>*> awaited_;
};

}  // namespace

RankChannels open_links(FrontEndLink& front_end) {
  Linker linker(front_end.assignment().ucx_ip);
  front_end.send(linker.whereabouts());
  const auto links = await<protocol::Links>(front_end);
  RankChannels channels;
  linker.open(links.exchange, channels.exchange);
  linker.open(links.shards, channels.shards);
  linker.collect();
  return channels;
}

void probe_links(FrontEndLink& front_end, const Channels& exchange) {
  front_end.send(protocol::Loaded{});
  const double timeout_seconds = await<protocol::Probe>(front_end).timeout_seconds;
  const bool asks = front_end.assignment().role == protocol::Role::attention;
  Channels unheard;
  std::ranges::copy_if(exchange, std::back_inserter(unheard),
                       [](const auto& channel) { return channel->transport() == "ucx"; });
  if (asks) std::ranges::for_each(unheard, [](const auto& channel) { channel->publish(0, 0); });

  const auto is_heard = [&](const auto& channel) {
    if (!channel->receive()) return false;
    if (!asks) channel->publish(0, 0);
    return true;
  };
  for (const Clock::time_point start = Clock::now(); !unheard.empty(); std::erase_if(unheard, is_heard)) {
    const bool is_late = microseconds_since(start) / 1e6 > timeout_seconds;
    const auto failed = is_late ? unheard.begin() : std::ranges::find_if(unheard, &Channel::is_lost);
    if (failed != unheard.end()) {
      throw Error(
          "it cannot reach {} rank {} over UCX; let the machines reach each other's ports, which "
          "UCX_TCP_PORT_RANGE bounds",
          asks ? "ffn" : "attention", std::ranges::find(exchange, *failed) - exchange.begin());
    }
    front_end.wait(unheard);
  }
}

}  // namespace cleave
