#pragma once

#include <memory>
#include <optional>
#include <string>

#include "protocol/host_messages.hpp"
#include "transport/message_link.hpp"
#include "transport/tcp.hpp"
#include "transport/tls.hpp"

namespace cleave::host {

/// The link between the front end and a host that joins it: TLS, with the cluster's token for its key. Each
/// end's first message names its protocol version. No call waits.
class HostLink {
 public:
  /// The front end is the server.
  HostLink(FileDescriptor socket, transport::TlsStream::Side side, std::string_view token);

  /// Advances the handshake, and returns whether it is complete. Throws if the token or the version differs.
  bool handshake();
  void send(const protocol::HostMessage& message);
  /// See MessageLink.
  void send_bare(std::string_view bytes) { link_.queue(bytes); }
  std::optional<std::string> receive_bare(std::uint32_t max_bytes) { return link_.receive(max_bytes); }
  bool send_backlog() { return link_.send_backlog(); }
  /// Throws if a message is forged, malformed or too long.
  std::optional<protocol::HostMessage> receive(std::uint32_t max_bytes = 1 << 30);
  /// For a graceful close. True once the peer has hung up.
  bool discard_input();

  pollfd watch() const { return tls_->is_established() ? link_.watch() : tls_->watch(!tls_->flush()); }
  bool is_established() const { return is_established_; }
  bool is_closed() const { return link_.is_closed(); }
  std::string local_ip() const { return transport::tcp::local_address(link_.descriptor()).ip(); }

 private:
  std::shared_ptr<transport::TlsStream> tls_;
  transport::MessageLink link_;
  bool is_established_ = false;
};

}  // namespace cleave::host
