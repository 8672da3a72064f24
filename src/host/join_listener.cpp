#include "host/join_listener.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "host/fingerprint.hpp"
#include "host/secrets.hpp"

namespace cleave::host {
namespace {

constexpr int kMaxUnauthenticated = 64;
constexpr std::size_t kMaxWarnings = 10;             // in a minute
constexpr std::uint32_t kMaxOfferBytes = 32 * kMiB;  // most of it is the config
constexpr double kHandshakeSeconds = 5;

}  // namespace

JoinListener::JoinListener(const planning::ClusterOptions& options)
    : welcome_{options.settings.model, options.revision, options.rank_timeout_seconds,
               options.attention_ranks(), options.settings.ffn_ranks},
      weights_(welcome_.model),
      startup_timeout_seconds_(options.startup_timeout_seconds) {
  for (const protocol::Role role : {protocol::Role::attention, protocol::Role::ffn}) {
    if (options.is_on_gpu(role)) welcome_.roles_on_gpus.push_back(role);
  }
  const transport::tcp::Address address = options.rendezvous();
  token_ = cluster_token(address);
  if (address.is_loopback() && options.afd_host != address.ip() && options.afd_host != "localhost")
    log::warning("--afd-host {} means {} here, which other machines cannot reach", options.afd_host,
                 address.ip());
  try {
    listener_ = transport::tcp::listen(address);
  } catch (const Error& error) {
    throw Error("{}; the front end's --afd-host must be an address of its own, and its --afd-port free",
                error.what());
  }
}

void JoinListener::add_watches(std::vector<pollfd>& watched) const {
  watched.push_back({listener_.number(), POLLIN, 0});
  watched.push_back({check_done_.descriptor(), POLLIN, 0});
  for (const PendingConnection& peer : pending_) {
    if (!peer.has_offered()) watched.push_back(peer.link->watch());
  }
}

std::vector<JoinListener::Candidate> JoinListener::tick() {
  accept_one();
  check_done_.clear();
  std::vector<Candidate> candidates;
  for (PendingConnection& peer : pending_) {
    if (!peer.link) continue;
    try {
      if (!peer.has_offered()) advance(peer);
    } catch (const Error& error) {
      refuse(peer, error.what());
    }
    if (!peer.is_checked) continue;
    candidates.push_back({std::move(peer.link), std::move(peer.offer), peer.mismatch.get()});
  }
  pending_.remove_if([](const PendingConnection& peer) { return !peer.link; });
  return candidates;
}

/// One for each step, so that a flood of connections delays no token. A host that is evicted reconnects.
void JoinListener::accept_one() {
  transport::tcp::Address address;
  FileDescriptor socket = transport::tcp::accept(listener_.number(), address);
  if (!socket.is_open()) return;
  if (std::ranges::count(pending_, false, &PendingConnection::is_authenticated) >= kMaxUnauthenticated)
    refuse(*std::ranges::find(pending_, false, &PendingConnection::is_authenticated),
           "it did not complete the handshake");
  PendingConnection& peer = pending_.emplace_back();
  peer.link = std::make_unique<HostLink>(std::move(socket), transport::TlsStream::Side::server, token_);
  peer.ip = address.ip();
}

void JoinListener::advance(PendingConnection& peer) {
  HostLink& link = *peer.link;
  if (!peer.is_authenticated && link.handshake()) {
    peer.is_authenticated = true;
    link.send(welcome_);
  }
  if (std::optional<protocol::HostMessage> message =
          peer.is_authenticated ? link.receive(kMaxOfferBytes) : std::nullopt) {
    if (auto* request = std::get_if<protocol::WeightRequest>(&*message))
      return weights_.serve(std::move(peer.link), std::move(*request));
    auto* offer = std::get_if<protocol::Offer>(&*message);
    if (offer == nullptr) throw Error("it spoke before it had joined");
    peer.offer = std::move(*offer);
    peer.mismatch = std::async(std::launch::async, &JoinListener::check_model, this, std::ref(peer));
    return;
  }
  // A host may have to download the model before it can make its offer.
  const double seconds = microseconds_since(peer.accepted_at) / 1e6;
  if (peer.is_authenticated && seconds > kHandshakeSeconds && !std::exchange(peer.is_logged, true))
    log::info("a host at {} has called, and has offered no ranks yet; it may be downloading the model",
              peer.ip);
  const double timeout_seconds = peer.is_authenticated ? startup_timeout_seconds_ : kHandshakeSeconds;
  if (link.is_closed() || seconds > timeout_seconds)
    throw Error("it did not {}", peer.is_authenticated ? "offer any ranks" : "complete the handshake");
}

/// Returns how the offered model differs from ours. It reads the disk, so it runs off the event loop.
std::string JoinListener::check_model(PendingConnection& peer) const {
  std::string mismatch;
  try {
    check_fingerprint(peer.offer.fingerprint, welcome_.model, own_copy());
  } catch (const std::exception& error) {
    mismatch = describe_failure(error);
  }
  peer.is_checked = true;
  check_done_.signal();
  return mismatch;
}

void JoinListener::refuse(PendingConnection& peer, std::string_view cause) {
  peer.link.reset();
  // Rate-limited, so that a port scanner cannot fill the log.
  if (Clock::now() - warnings_since_ > std::chrono::minutes(1)) {
    warnings_since_ = Clock::now();
    warnings_.clear();
  }
  const std::string warning = fmt::format("refused {}: {}", peer.ip, cause);
  if (warnings_.size() < kMaxWarnings && warnings_.insert(warning).second) log::warning("{}", warning);
}

}  // namespace cleave::host
