#include "host/host_link.hpp"

#include "base/strings.hpp"

namespace cleave::host {

HostLink::HostLink(FileDescriptor socket, transport::TlsStream::Side side, std::string_view token)
    : tls_(std::make_shared<transport::TlsStream>(std::move(socket), side, token)), link_(tls_) {
  // Every release sends its version as decimal text, so that any two can report a mismatch.
  link_.queue(std::to_string(protocol::kVersion));
}

bool HostLink::handshake() {
  constexpr std::uint32_t kMaxVersionBytes = 16;
  try {
    if (is_established_ || !tls_->handshake()) return is_established_;
  } catch (const transport::TlsStream::WrongKey&) {
    throw Error("its token is not ours; set the same CLEAVE_CLUSTER_TOKEN for every command of the cluster");
  }
  const std::optional<std::string> version_text = link_.receive(kMaxVersionBytes);
  if (!version_text) return false;
  if (const int version = parse_number<int>(*version_text).value_or(0); version != protocol::kVersion) {
    throw Error("its protocol version is {}, and ours is {}; run one release of Cleave on every machine",
                version, protocol::kVersion);
  }
  is_established_ = true;
  return true;
}

void HostLink::send(const protocol::HostMessage& message) {
  expect(is_established_, "a handshake before any message");
  link_.queue(protocol::encode(message));
}

std::optional<protocol::HostMessage> HostLink::receive(std::uint32_t max_bytes) {
  expect(is_established_, "a handshake before any message");
  const std::optional<std::string> message = link_.receive(max_bytes);
  return message ? std::optional(protocol::decode_host_message(*message)) : std::nullopt;
}

bool HostLink::discard_input() {
  try {
    while (link_.receive()) {
    }
    return is_closed();
  } catch (const Error&) {
    return true;
  }
}

}  // namespace cleave::host
