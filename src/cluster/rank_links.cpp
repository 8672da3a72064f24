#include "cluster/rank_links.hpp"

#include <map>

#include <unistd.h>

#include "cluster/secrets.hpp"
#include "transport/mailbox.hpp"
#include "transport/ucx.hpp"

namespace cleave {
namespace {

using Way = protocol::Link::Way;

protocol::Links await_links(FrontEndLink& front_end) {
  while (true) {
    if (std::optional<protocol::Command> command = front_end.receive())
      return std::get<protocol::Links>(std::move(*command));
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
  const protocol::Links links = await_links(front_end);
  RankChannels channels;
  linker.open(links.exchange, channels.exchange);
  linker.open(links.shards, channels.shards);
  linker.collect();
  return channels;
}

}  // namespace cleave
