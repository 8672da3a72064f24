#include "host/host_agent.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "host/fingerprint.hpp"
#include "host/heartbeat_clock.hpp"
#include "host/host_facts.hpp"
#include "host/secrets.hpp"

namespace cleave::host {

using namespace std::chrono_literals;

HostAgent::HostAgent(planning::ClusterOptions options, const protocol::InstructionSets& instruction_sets,
                     Locate locate, FindGpus find_gpus)
    : options_(std::move(options)),
      locate_(std::move(locate)),
      find_gpus_(std::move(find_gpus)),
      address_(options_.rendezvous()),
      beacon_(unique_name()),
      facts_(facts_of_this_host(beacon_, instruction_sets)) {
  if (options_.local_ranks == 0) throw Error("--local-ranks is 0, which leaves this command nothing to do");
  facts_.threads =
      options_.role == planning::HostRole::ffn ? options_.ffn_threads : options_.attention_threads;
  facts_.expert_memory_bytes = options_.expert_memory_bytes;
}

void HostAgent::wish(Wish wish) {
  wish_ = wish;
  wish_changed_.signal();
}

void HostAgent::serve() {
  while (call_front_end()) {
    const std::optional<std::string> loss = attend();
    if (!loss) return;
    log::warning("lost the front end at {}: {}", address_.text(), *loss);
    link_.reset();
    ranks_.set_aside();
  }
}

bool HostAgent::call_front_end() {
  cluster_token(address_);  // no use waiting without one
  const Clock::time_point start = Clock::now();
  for (Clock::time_point next_reminder = start; wish_ == Wish::stay;) {
    std::string obstacle = "it did not complete the handshake";
    link_.reset();
    try {
      address_ = options_.rendezvous();  // the name may have moved, with the front end
      link_ = std::make_unique<HostLink>(transport::tcp::connect(address_, 2s),
                                         transport::TlsStream::Side::client, cluster_token(address_));
    } catch (const Error& error) {
      obstacle = error.what();
    }
    if (std::optional<protocol::Welcome> welcome = link_ ? await_welcome() : std::nullopt) {
      make_offer(std::move(*welcome));
      return true;
    }

    if (microseconds_since(start) / 1e6 > options_.startup_timeout_seconds) {
      throw Error(
          "waited {} s, the --startup-timeout, for the front end at {}: {}; see --afd-host and --afd-port",
          options_.startup_timeout_seconds, address_.text(), obstacle);
    }
    if (Clock::now() >= next_reminder) {
      log::info("waiting for the front end at {} ({})", address_.text(), obstacle);
      next_reminder = Clock::now() + 30s;
    }
    ranks_.receive();  // which clears away those that have died
    pollfd watched{wish_changed_.descriptor(), POLLIN, 0};
    ::poll(&watched, 1, 100);
  }
  return false;
}

/// Nothing if the other end hangs up or takes too long, which is worth another call.
std::optional<protocol::Welcome> HostAgent::await_welcome() {
  const Clock::time_point deadline = Clock::now() + 10s;
  try {
    while (!link_->is_closed() && Clock::now() < deadline && wish_ == Wish::stay) {
      const std::optional<protocol::HostMessage> message =
          link_->shake_hands() ? link_->receive() : std::nullopt;
      if (!message) {
        pollfd watched = link_->watch();
        ::poll(&watched, 1, 100);
        continue;
      }
      const auto* welcome = std::get_if<protocol::Welcome>(&*message);
      if (welcome == nullptr) throw Error("it spoke out of turn");
      return *welcome;
    }
  } catch (const Error& error) {
    throw Error("cannot join the front end at {}: {}", address_.text(), error.what());
  }
  return std::nullopt;
}

void HostAgent::make_offer(protocol::Welcome welcome) {
  const bool is_ffn = options_.role == planning::HostRole::ffn;
  const protocol::Role role = is_ffn ? protocol::Role::ffn : protocol::Role::attention;
  if (facts_.gpus.empty() && std::ranges::count(welcome.roles_on_gpus, role) > 0) facts_.gpus = find_gpus_();

  protocol::ModelSource& model = welcome.model;
  const bool is_same_model = may_have_ranks_ && welcome.revision == welcome_.revision &&
                             model.config_values == fingerprint_.config &&
                             model.dummy_weights == welcome_.model.dummy_weights;
  model.folder = is_same_model ? welcome_.model.folder : locate_(welcome.revision, /*need_weights=*/false);
  const checkpoint::Config config = model.read_config();
  protocol::Fingerprint fingerprint = take_fingerprint(config);
  // Otherwise the offer will be refused, and the weights would be downloaded in vain.
  if (fingerprint.config == model.config_values) {
    if (!is_same_model) model.folder = locate_(welcome.revision, !model.dummy_weights);
    fingerprint = take_fingerprint(config, *model.open_checkpoint(config, checkpoint::ShardFiles::present));
    pin_files(model, config);
  }
  if (fingerprint != fingerprint_) ranks_.keep_only({});

  protocol::Offer offer{role, options_.local_ranks.value_or(0), {}, facts_, fingerprint};
  offer.host.ip = link_->local_ip();
  // In a cluster of the same shape we ask for what we had, as the other hosts will be coming back too.
  if (is_ffn ? welcome.ffn_ranks == welcome_.ffn_ranks
             : welcome.attention_ranks == welcome_.attention_ranks) {
    offer.ranks = options_.local_ranks.value_or(static_cast<int>(admission_.parts.size()));
    offer.parts = admission_.parts;
  }
  link_->send(offer);
  welcome_ = std::move(welcome);
  fingerprint_ = std::move(fingerprint);
  is_admitted_ = false;
  may_have_ranks_ = true;
}

std::optional<std::string> HostAgent::attend() {
  constexpr double kSecondsToConsiderAnOffer = 60;
  HeartbeatClock clock(welcome_.rank_timeout_seconds);
  double silent_seconds = 0;
  for (bool has_asked_to_leave = false; wish_ != Wish::stop;) {
    std::vector<protocol::HostMessage> messages;
    try {
      while (std::optional<protocol::HostMessage> message = link_->receive())
        messages.push_back(std::move(*message));
    } catch (const Error& error) {
      return error.what();
    }
    for (protocol::HostMessage& message : messages) {
      silent_seconds = 0;
      if (!obey(message)) return std::nullopt;
    }
    if (link_->is_closed()) return "its connection closed";
    const double patience =
        std::max(welcome_.rank_timeout_seconds, is_admitted_ ? 0 : kSecondsToConsiderAnOffer);
    if (silent_seconds > patience)
      return fmt::format("it has been silent for {} s, the --rank-timeout", patience);

    if (wish_ == Wish::leave && !std::exchange(has_asked_to_leave, true)) {
      log::info("handing over this host's work; another signal ends it at once");
      link_->send(protocol::Leaving{});
    }
    for (protocol::Relay& report : ranks_.receive()) {
      rank_log_.note_report(report);
      link_->send(std::move(report));
    }
    if (clock.take_beat()) link_->send(protocol::Heartbeat{});

    std::vector<pollfd> watched = {{wish_changed_.descriptor(), POLLIN, 0}, link_->watch()};
    ranks_.add_watches(watched);
    silent_seconds += clock.wait(watched);
    if (watched.front().revents != 0) wish_changed_.clear();
  }
  return std::nullopt;
}

bool HostAgent::obey(protocol::HostMessage& message) {
  if (const auto* survey = std::get_if<protocol::Probe>(&message)) {
    const auto beacon = std::ranges::find_if(survey->beacons, transport::Mailbox::can_reach);
    link_->send(protocol::ProbeResult{static_cast<int>(beacon - survey->beacons.begin())});
  } else if (const auto* admission = std::get_if<protocol::Admission>(&message)) {
    log::info("joined the front end at {} with {}; its log says when the cluster is ready", address_.text(),
              admission->ranks);
    is_admitted_ = true;
    admission_ = *admission;
    ranks_.keep_only(admission->parts);
  } else if (std::holds_alternative<protocol::Heartbeat>(message)) {
    link_->send(message);
  } else if (const auto* shutdown_cause = std::get_if<protocol::Shutdown>(&message)) {
    if (!shutdown_cause->cause.empty())
      throw Error("the front end at {} {}: {}", address_.text(),
                  is_admitted_ ? "has dismissed this host" : "refused this host", shutdown_cause->cause);
    log::info("{}", wish_ == Wish::leave ? "the work is handed over" : "the front end has stopped");
    return false;
  } else {
    if (auto* start = std::get_if<protocol::Start>(&message))
      start->assignment.settings.model = welcome_.model;
    rank_log_.note_order(message);
    ranks_.obey(message);
  }
  return true;
}

}  // namespace cleave::host
