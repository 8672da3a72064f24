#include "cluster/host_link.hpp"

#include <charconv>
#include <cstdlib>

#include "base/error.hpp"

namespace cleave {
namespace {

// A greeting is "cleave <version> <challenge>" in every version, so that any two can name their difference.
constexpr std::string_view kGreeting = "cleave ";
constexpr std::size_t kChallengeBytes = 32;
constexpr std::uint32_t kMostHandshakeBytes = 256;

int version_in(std::string_view greeting) {
  int version = 0;
  if (!greeting.starts_with(kGreeting) ||
      std::from_chars(greeting.data() + kGreeting.size(), greeting.data() + greeting.size(), version).ec !=
          std::errc{}) {
    throw Error("it does not speak Cleave's protocol");
  }
  return version;
}

}  // namespace

std::string cluster_token(const tcp::Address& address) {
  const char* token = std::getenv("CLEAVE_CLUSTER_TOKEN");
  if (token != nullptr && *token != 0) return token;
  if (address.is_loopback()) return "";
  throw Error("--afd-host {} is beyond loopback, so set CLEAVE_CLUSTER_TOKEN to one secret on every machine",
              address.ip());
}

HostLink::HostLink(FileDescriptor socket, End end, std::string token)
    : link_(std::move(socket)),
      end_(end),
      token_(std::move(token)),
      greeting_(fmt::format("{}{} {}", kGreeting, protocol::kVersion, random_bytes(kChallengeBytes))) {
  link_.queue(greeting_);
}

bool HostLink::shake_hands() {
  while (!incoming_) {
    const std::optional<std::string> message = link_.receive(kMostHandshakeBytes);
    if (!message) return false;
    both_greetings_.empty() ? hear_greeting(*message) : hear_proof(*message);
  }
  return true;
}

void HostLink::send(const protocol::HostMessage& message) {
  if (!outgoing_) report_bug("a handshake before any message", std::source_location::current());
  link_.queue(outgoing_->seal(protocol::encode(message)));
}

std::optional<protocol::HostMessage> HostLink::receive(std::uint32_t most_bytes) {
  if (!incoming_) report_bug("a handshake before any message", std::source_location::current());
  const std::optional<std::string> sealed = link_.receive(most_bytes);
  if (!sealed) return std::nullopt;
  const std::optional<std::string> message = incoming_->open(*sealed);
  if (!message) throw Error("a control message was changed on its way");
  return protocol::decode_host_message(*message);
}

bool HostLink::discard_input() {
  while (link_.receive()) {
  }
  return is_closed();
}

std::string HostLink::derive(std::string_view purpose, End end) const {
  return sign(token_, fmt::format("{} of {}: {}", purpose, end == End::joiner ? "joiner" : "front end",
                                  both_greetings_));
}

void HostLink::hear_greeting(const std::string& greeting) {
  if (const int version = version_in(greeting); version != protocol::kVersion) {
    throw Error("its protocol version is {}, and ours is {}; run one release of Cleave on every machine",
                version, protocol::kVersion);
  }
  if (greeting.size() != greeting_.size()) throw Error("it does not speak Cleave's protocol");
  both_greetings_ = end_ == End::joiner ? greeting_ + greeting : greeting + greeting_;
  if (end_ == End::joiner) link_.queue(derive("proof", end_));
}

void HostLink::hear_proof(const std::string& proof) {
  const bool is_proven = is_same_secret(proof, derive("proof", peer()));
  if (end_ == End::front_end) link_.queue(is_proven ? derive("proof", end_) : "");
  if (!is_proven) throw Error("its CLEAVE_CLUSTER_TOKEN is not ours; set the same on every machine");
  outgoing_.emplace(derive("key", end_));
  incoming_.emplace(derive("key", peer()));
}

}  // namespace cleave
