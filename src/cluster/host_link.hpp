#pragma once

#include <optional>
#include <string>

#include "cluster/secrets.hpp"
#include "ranks/host_protocol.hpp"
#include "transport/message_link.hpp"
#include "transport/tcp.hpp"

namespace cleave {

/// CLEAVE_CLUSTER_TOKEN. It may be empty only if the front end's `address` is on loopback.
std::string cluster_token(const tcp::Address& address);

/// The link between the front end and a host that joins it. No call waits.
///
/// Each end greets with its protocol version and a challenge. The joiner signs both greetings with the token,
/// and only then does the front end sign them, so a stranger gets nothing to guess the token against. All
/// that follows is encrypted, with keys that come from the token and the greetings.
class HostLink {
 public:
  enum class End { front_end, joiner };

  HostLink(FileDescriptor socket, End end, std::string token);

  /// Moves the handshake on, and says whether it is complete. Throws, naming what differs, if it has failed.
  bool shake_hands();
  void send(const protocol::HostMessage& message);
  /// Throws if a message is forged, malformed or too long.
  std::optional<protocol::HostMessage> receive(std::uint32_t most_bytes = 1 << 30);
  /// For the end of a link. True once the peer has hung up.
  bool discard_input();

  pollfd watch() const { return link_.watch(); }
  bool is_closed() const { return link_.is_closed(); }
  std::string local_ip() const { return tcp::local_address(link_.descriptor()).ip(); }

 private:
  End peer() const { return end_ == End::joiner ? End::front_end : End::joiner; }
  std::string derive(std::string_view purpose, End end) const;
  void hear_greeting(const std::string& greeting);
  void hear_proof(const std::string& proof);

  MessageLink link_;
  End end_;
  std::string token_;
  std::string greeting_;
  std::string both_greetings_;
  std::optional<Cipher> outgoing_;
  std::optional<Cipher> incoming_;
};

}  // namespace cleave
