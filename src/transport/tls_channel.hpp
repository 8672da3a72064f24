#pragma once

#include <cstdint>
#include <future>
#include <list>
#include <memory>
#include <string>

#include "transport/channel.hpp"

namespace cleave::transport {

/// A process's TLS links to other ranks. Each has a TCP connection and a thread of its own, so transfers go
/// on while the rank computes, and encryption spreads over the cores. Neither call waits for the peer.
class TlsNetwork {
 public:
  /// Listens at `ip` for the one peer that has `key`, and closes the port after that peer's handshake. The
  /// channel's `endpoint` is the address to connect to.
  std::shared_ptr<Channel> accept(const std::string& ip, const LinkKey& key, std::int64_t window_bytes);
  std::shared_ptr<Channel> connect(const std::string& endpoint, const LinkKey& key,
                                   std::int64_t window_bytes);

 private:
  /// A link's thread outlives its channel briefly, to send the last messages. Destroying these joins the
  /// threads, so the network must outlive its channels.
  std::list<std::future<void>> threads_;
};

}  // namespace cleave::transport
