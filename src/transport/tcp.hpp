#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include <sys/socket.h>

#include "base/file_descriptor.hpp"

// Non-blocking, close-on-exec TCP sockets, for the links between hosts.
namespace cleave::transport::tcp {

struct Address {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  std::string ip() const;
  int port() const;
  /// "10.0.0.1:1239" or "[::1]:1239".
  std::string text() const;
  bool is_loopback() const;
};

/// Resolves a host name or a numeric address, and prefers IPv4.
Address resolve(const std::string& host, int port);
/// The reverse of `Address::text`.
Address parse(std::string_view text);
Address local_address(int socket);

FileDescriptor listen(const Address& address);
/// On a free port, within UCX_TCP_PORT_RANGE if that is set, so that one firewall rule serves TLS and UCX.
FileDescriptor listen_on_free_port(const std::string& ip);
/// The result is not open if no connection is pending.
FileDescriptor accept(int listener, Address& peer);
/// Does not wait. A failure shows later, as a socket that is closed.
FileDescriptor begin_connect(const Address& address);
/// Waits for the connection, and throws the system's error text if it fails.
FileDescriptor connect(const Address& address, std::chrono::milliseconds timeout);

}  // namespace cleave::transport::tcp
