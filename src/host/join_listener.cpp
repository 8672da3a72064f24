#include "host/join_listener.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "host/fingerprint.hpp"
#include "host/secrets.hpp"

namespace cleave::host {
namespace {

constexpr int kMaxStrangers = 64;
constexpr std::size_t kMaxWarnings = 10;             // in a minute
constexpr std::uint32_t kMaxOfferBytes = 32 * kMiB;  // most of it is the config
constexpr double kHandshakeSeconds = 5;

}  // namespace

JoinListener::JoinListener(const planning::ClusterOptions& options)
    : welcome_{options.settings.model, options.revision, options.rank_timeout_seconds,
               options.attention_ranks(), options.settings.ffn_ranks},
      checkpoint_(welcome_.model.open_checkpoint(read_pinned_config(welcome_.model))),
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

const checkpoint::Checkpoint* JoinListener::own_copy() const {
  const auto is_pinned = [this](const auto& shard) {
    return welcome_.model.is_pinned(shard.first, shard.second);
  };
  return std::ranges::all_of(checkpoint_->stamps(), is_pinned) ? checkpoint_.get() : nullptr;
}

void JoinListener::add_watches(std::vector<pollfd>& watched) const {
  watched.push_back({listener_.number(), POLLIN, 0});
  watched.push_back({checked_.descriptor(), POLLIN, 0});
  for (const Visitor& visitor : visitors_) {
    if (!visitor.offer) watched.push_back(visitor.link->watch());
  }
}

std::vector<JoinListener::Applicant> JoinListener::step() {
  let_in();
  checked_.clear();
  std::vector<Applicant> applicants;
  for (Visitor& visitor : visitors_) {
    if (!visitor.link) continue;
    try {
      if (!visitor.offer) hear(visitor);
    } catch (const Error& error) {
      turn_away(visitor, error.what());
    }
    if (visitor.offer && visitor.objection.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      applicants.push_back({std::move(visitor.link), std::move(*visitor.offer), visitor.objection.get()});
  }
  visitors_.remove_if([](const Visitor& visitor) { return !visitor.link; });
  return applicants;
}

/// One at a time, so that a crowd at the door delays no token. A host that is pushed out calls again.
void JoinListener::let_in() {
  transport::tcp::Address peer;
  FileDescriptor socket = transport::tcp::accept(listener_.number(), peer);
  if (!socket.is_open()) return;
  if (std::ranges::count(visitors_, false, &Visitor::is_trusted) >= kMaxStrangers)
    turn_away(*std::ranges::find(visitors_, false, &Visitor::is_trusted),
              "it did not complete the handshake");
  visitors_.push_back(
      {std::make_unique<HostLink>(std::move(socket), transport::TlsStream::Side::server, token_), peer.ip()});
}

void JoinListener::hear(Visitor& visitor) const {
  HostLink& link = *visitor.link;
  if (!visitor.is_trusted && link.shake_hands()) {
    visitor.is_trusted = true;
    link.send(welcome_);
    log::info("a host at {} has called, and is finding or downloading the model", visitor.ip);
  }
  if (std::optional<protocol::HostMessage> message =
          visitor.is_trusted ? link.receive(kMaxOfferBytes) : std::nullopt) {
    auto* offer = std::get_if<protocol::Offer>(&*message);
    if (offer == nullptr) throw Error("it spoke before it had joined");
    check_model(visitor, offer->fingerprint);
    visitor.offer = std::move(*offer);
    return;
  }
  // A host may have to download the model before it can make its offer.
  const double patience = visitor.is_trusted ? startup_timeout_seconds_ : kHandshakeSeconds;
  if (link.is_closed() || microseconds_since(visitor.arrival) / 1e6 > patience)
    throw Error("it did not {}", visitor.is_trusted ? "offer any ranks" : "complete the handshake");
}

/// On another thread, as it reads from the disk while tokens may be streaming.
void JoinListener::check_model(Visitor& visitor, const protocol::Fingerprint& fingerprint) const {
  std::promise<std::string> objection;
  visitor.objection = objection.get_future();
  visitor.checker =
      std::async(std::launch::async, [this, fingerprint, objection = std::move(objection)]() mutable {
        try {
          check_fingerprint(fingerprint, welcome_.model, own_copy());
          objection.set_value("");
        } catch (const std::exception& error) {
          objection.set_value(describe_failure(error));
        }
        checked_.signal();
      });
}

void JoinListener::turn_away(Visitor& visitor, std::string_view cause) {
  visitor.link.reset();
  // A scanner must not fill the log.
  if (Clock::now() - warnings_since_ > std::chrono::minutes(1)) {
    warnings_since_ = Clock::now();
    warnings_.clear();
  }
  const std::string warning = fmt::format("refused {}: {}", visitor.ip, cause);
  if (warnings_.size() < kMaxWarnings && warnings_.insert(warning).second) log::warning("{}", warning);
}

}  // namespace cleave::host
