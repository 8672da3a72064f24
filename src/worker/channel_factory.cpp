#include "worker/channel_factory.hpp"

#include <unistd.h>

#include "host/secrets.hpp"

namespace cleave::worker {

ChannelFactory::ChannelFactory(const RankHardware& hardware)
    : hardware_(hardware), mailbox_(host::unique_name()) {}

void ChannelFactory::listen(const std::string& ucx_ip) {
  ucx_ip_ = ucx_ip;
  ucx_.emplace(ucx_ip);
}

protocol::Endpoints ChannelFactory::endpoints() const {
  return {::getpid(), mailbox_.name(), ucx_ip_, ucx_ ? ucx_->address() : "",
          hardware_.fabric ? hardware_.fabric->id() : ""};
}

std::shared_ptr<transport::Channel> ChannelFactory::open(const protocol::Connect& command) {
  if (command.transport == protocol::Transport::nvshmem) {
    if (!hardware_.fabric) throw Error("a rank was given a link in a group that it has not joined");
    return hardware_.fabric->open(command.fabric_peer);
  }
  return hardware_.pin ? hardware_.pin(open_in_host_memory(command)) : open_in_host_memory(command);
}

std::shared_ptr<transport::Channel> ChannelFactory::open_in_host_memory(const protocol::Connect& command) {
  if (command.transport == protocol::Transport::tls) {
    return command.initiates ? tls_.connect(command.address, command.key, command.window_bytes)
                             : tls_.accept(command.address, command.key, command.window_bytes);
  }
  if (command.transport == protocol::Transport::ucx) {
    if (!ucx_) throw Error("a rank was given a UCX link, but no address for it");
    return ucx_->connect(command.address, command.key, command.window_bytes);
  }
  if (!command.initiates) {
    auto [ours, theirs] = transport::make_window(command.window_bytes);
    transport::Mailbox::post(command.address, command.key, theirs);
    return transport::open_window(std::move(ours));
  }
  std::optional<transport::WindowEnd> end = mailbox_.collect(command.key);
  if (!end) throw Error("{}", transport::Link::kOtherEndGone);
  if (!transport::is_window_of(*end, command.window_bytes)) throw Error("the shared memory is not as agreed");
  return transport::open_window(std::move(*end));
}

}  // namespace cleave::worker
