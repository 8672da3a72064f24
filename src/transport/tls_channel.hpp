#pragma once

#include <cstdint>
#include <future>
#include <list>
#include <memory>
#include <string>

#include "transport/channel.hpp"

namespace cleave::transport {

class TlsConnection;

/// A process's TLS links to other ranks. Each has a TCP connection and a thread of its own, so transfers go
/// on while the rank computes, and encryption spreads over the cores. Neither call waits for the peer.
class TlsNetwork {
 public:
  /// Listens at `ip` for the one peer that has `key`, and closes the port when that peer has proved itself.
  /// The channel's `endpoint` is the address to call.
  std::shared_ptr<Channel> accept(const std::string& ip, const LinkKey& key, std::int64_t window_bytes);
  std::shared_ptr<Channel> connect(const std::string& endpoint, const LinkKey& key,
                                   std::int64_t window_bytes);

 private:
  std::shared_ptr<Channel> start(std::shared_ptr<TlsConnection> connection, std::string endpoint);

  /// A thread outlasts its channel by a moment, so that the last messages can leave. The network waits for
  /// that when it ends, so it must outlast its channels.
  std::list<std::future<void>> threads_;
};

}  // namespace cleave::transport
