#include "cluster/linker.hpp"

#include <unistd.h>

#include "cluster/secrets.hpp"

namespace cleave {

Linker::Linker(const RankHardware& hardware) : hardware_(hardware), mailbox_(unique_name()) {}

void Linker::listen(const std::string& ucx_ip) {
  ucx_ip_ = ucx_ip;
  ucx_.emplace(ucx_ip);
}

protocol::Whereabouts Linker::whereabouts() const {
  return {::getpid(), mailbox_.name(), ucx_ip_, ucx_ ? ucx_->address() : "",
          hardware_.fabric ? hardware_.fabric->id() : ""};
}

std::shared_ptr<Channel> Linker::open(const protocol::Connect& order) {
  if (order.transport == protocol::Transport::nvshmem) {
    if (!hardware_.fabric) throw Error("a rank was given a link in a group that it has not joined");
    return hardware_.fabric->open(order.fabric_peer);
  }
  return hardware_.pin ? hardware_.pin(open_in_host_memory(order)) : open_in_host_memory(order);
}

std::shared_ptr<Channel> Linker::open_in_host_memory(const protocol::Connect& order) {
  if (order.transport == protocol::Transport::tls) {
    return order.asks ? tls_.connect(order.address, order.key, order.window_bytes)
                      : tls_.accept(order.address, order.key, order.window_bytes);
  }
  if (order.transport == protocol::Transport::ucx) {
    if (!ucx_) throw Error("a rank was given a UCX link, but no address for it");
    return ucx_->connect(order.address, order.key, order.window_bytes);
  }
  if (!order.asks) {
    auto [ours, theirs] = make_window(order.window_bytes);
    Mailbox::post(order.address, order.key, theirs);
    return open_window(std::move(ours));
  }
  std::optional<WindowEnd> end = mailbox_.collect(order.key);
  if (!end) throw Error("{}", Link::kOtherEndGone);
  if (!is_window_of(*end, order.window_bytes)) throw Error("the shared memory is not as agreed");
  return open_window(std::move(*end));
}

}  // namespace cleave
