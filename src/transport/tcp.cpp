#include "transport/tcp.hpp"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace cleave::transport::tcp {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

const sockaddr* raw(const Address& address) { return reinterpret_cast<const sockaddr*>(&address.storage); }
sockaddr* raw(Address& address) { return reinterpret_cast<sockaddr*>(&address.storage); }

void set_option(const FileDescriptor& socket, int level, int option, int value) {
  ::setsockopt(socket.number(), level, option, &value, sizeof value);
}

/// No Nagle delay, as messages are small and awaited. Keepalive finds a host that vanishes before its
/// heartbeats begin.
FileDescriptor with_link_options(FileDescriptor socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  return socket;
}

FileDescriptor open_socket(const Address& address) {
  FileDescriptor socket(::socket(address.storage.ss_family, SOCK_STREAM | kSocketFlags, 0));
  if (!socket.is_open()) throw Error("cannot make a socket for {}: {}", address.text(), errno_text());
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  return socket;
}

/// "20000-20100", or one port. 0 leaves the choice to the system.
std::pair<int, int> allowed_ports() {
  const char* variable = std::getenv("UCX_TCP_PORT_RANGE");
  const std::string_view text = variable != nullptr && *variable != 0 ? variable : "0";
  const auto first = parse_number<std::uint16_t>(trimmed(text.substr(0, text.find('-'))));
  const auto last = parse_number<std::uint16_t>(trimmed(text.substr(text.find('-') + 1)));
  if (!first || !last || *first > *last)
    throw Error("UCX_TCP_PORT_RANGE is '{}', and not a range of ports such as 20000-20100", text);
  return {*first, *last};
}

}  // namespace

std::string Address::ip() const {
  std::array<char, NI_MAXHOST> number{};
  ::getnameinfo(raw(*this), length, number.data(), number.size(), nullptr, 0, NI_NUMERICHOST);
  constexpr std::string_view kMapped = "::ffff:";  // how a listener on :: sees IPv4
  const std::string_view text = number.data();
  return std::string(text.starts_with(kMapped) ? text.substr(kMapped.size()) : text);
}

int Address::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port);
}

std::string Address::text() const {
  const std::string number = ip();
  return fmt::format("{}:{}", number.find(':') == std::string::npos ? number : "[" + number + "]", port());
}

bool Address::is_loopback() const { return ip().starts_with("127.") || ip() == "::1"; }

Address resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int failure = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (failure != 0) throw Error("cannot find the address of '{}': {}", host, ::gai_strerror(failure));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);

  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  Address address{.length = chosen->ai_addrlen};
  std::memcpy(&address.storage, chosen->ai_addr, chosen->ai_addrlen);
  return address;
}

Address parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const std::optional<std::uint16_t> port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (colon == std::string_view::npos || !port) throw Error("'{}' is not an address with a port", text);
  const bool has_brackets = text.starts_with('[');
  return resolve(std::string(has_brackets ? text.substr(1, colon - 2) : text.substr(0, colon)), *port);
}

Address local_address(int socket) {
  Address address;
  ::getsockname(socket, raw(address), &address.length);
  return address;
}

FileDescriptor listen(const Address& address) {
  FileDescriptor socket = open_socket(address);
  if (::bind(socket.number(), raw(address), address.length) != 0 ||
      ::listen(socket.number(), SOMAXCONN) != 0) {
    const std::string cause = errno_text();
    throw Error("cannot listen on {}: {}", address.text(), cause);
  }
  return socket;
}

FileDescriptor listen_on_free_port(const std::string& ip) {
  const auto [first, last] = allowed_ports();
  for (int port = first;; ++port) {
    try {
      return listen(resolve(ip, port));
    } catch (const Error& error) {
      if (port == 0) throw;
      if (port == last) throw Error("no port of UCX_TCP_PORT_RANGE is free: {}", error.what());
    }
  }
}

FileDescriptor begin_connect(const Address& address) {
  FileDescriptor socket = open_socket(address);
  if (::connect(socket.number(), raw(address), address.length) != 0 && errno != EINPROGRESS)
    throw Error("{}", errno_text());
  return with_link_options(std::move(socket));
}

FileDescriptor accept(int listener, Address& peer) {
  FileDescriptor socket(::accept4(listener, raw(peer), &peer.length, kSocketFlags));
  return socket.is_open() ? with_link_options(std::move(socket)) : FileDescriptor();
}

FileDescriptor connect(const Address& address, std::chrono::milliseconds timeout) {
  FileDescriptor socket = begin_connect(address);
  pollfd watched{socket.number(), POLLOUT, 0};
  int failure = ETIMEDOUT;
  socklen_t length = sizeof failure;
  if (::poll(&watched, 1, static_cast<int>(timeout.count())) > 0)
    ::getsockopt(socket.number(), SOL_SOCKET, SO_ERROR, &failure, &length);
  // TCP self-connection: with no listener, a socket whose ephemeral port is its target connects to itself.
  if (failure == 0 && local_address(socket.number()).text() == address.text()) failure = ECONNREFUSED;
  if (failure != 0) throw Error("{}", std::strerror(failure));
  return socket;
}

}  // namespace cleave::transport::tcp
