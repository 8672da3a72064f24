#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "transport/channel.hpp"

namespace cleave::transport {

class UcxWorker;

/// A process's UCX links to ranks on other hosts: RDMA where available, otherwise TCP. The first instance
/// loads UCX, whose `UCX_*` variables override our settings. The implementation is in ucx/.
class UcxNetwork {
 public:
  /// TCP uses only the interface that has this address.
  explicit UcxNetwork(const std::string& local_ip);

  /// Opaque bytes, for peers to pass to `connect`.
  std::string address() const;

  /// Both ends call this, in either order, with the same secret key, which is unique to the link. It does not
  /// wait for the peer, and what reaches an end that has not yet called it is dropped. The channel keeps the
  /// network alive.
  std::shared_ptr<Channel> connect(const std::string& peer_address, const LinkKey& key,
                                   std::int64_t window_bytes);

 private:
  std::shared_ptr<UcxWorker> worker_;
};

}  // namespace cleave::transport
