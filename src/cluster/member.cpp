#include "cluster/member.hpp"

#include <algorithm>
#include <thread>

#include "base/log.hpp"
#include "cluster/fingerprint.hpp"
#include "cluster/host_facts.hpp"
#include "cluster/pulse.hpp"

namespace cleave {

using namespace std::chrono_literals;

Member::Member(const ClusterOptions& options, const protocol::Kernels& kernels, const Locate& locate)
    : address_(options.rendezvous()), beacon_(unique_name()) {
  if (options.local_ranks == 0) throw Error("--local-ranks is 0, which leaves this command nothing to do");
  call_front_end(options);
  ModelSource& model = welcome_.model;
  model.folder = locate(welcome_.revision, /*need_weights=*/false);
  const Config config = model.read_config();
  protocol::Fingerprint fingerprint = take_fingerprint(config);
  // Otherwise the offer will be refused, and the weights would be downloaded in vain.
  if (fingerprint.config == welcome_.config) {
    model.folder = locate(welcome_.revision, !model.dummy_weights);
    fingerprint = take_fingerprint(config, *model.open_checkpoint(config, ShardFiles::present));
  }

  const bool is_ffn = options.role == HostRole::ffn;
  protocol::Offer offer{is_ffn ? protocol::Role::ffn : protocol::Role::attention,
                        options.local_ranks.value_or(0), facts_of_this_host(beacon_, kernels),
                        std::move(fingerprint)};
  offer.host.ip = link_->local_ip();
  offer.host.threads = is_ffn ? options.ffn_threads : options.attention_threads;
  offer.host.expert_memory_bytes = options.expert_memory_bytes;
  link_->send(offer);
}

void Member::call_front_end(const ClusterOptions& options) {
  const std::string token = cluster_token(address_);
  const Clock::time_point start = Clock::now();
  for (Clock::time_point next_reminder = start;; std::this_thread::sleep_for(100ms)) {
    std::string obstacle = "it did not complete the handshake";
    link_.reset();
    try {
      link_ = std::make_unique<HostLink>(tcp::connect(address_, 2s), HostLink::End::joiner, token);
    } catch (const Error& error) {
      obstacle = error.what();
    }
    if (link_ && await_welcome()) return;

    if (microseconds_since(start) / 1e6 > options.startup_timeout_seconds) {
      throw Error(
          "waited {} s, the --startup-timeout, for the front end at {}: {}; see --afd-host and --afd-port",
          options.startup_timeout_seconds, address_.text(), obstacle);
    }
    if (Clock::now() < next_reminder) continue;
    log::info("waiting for the front end at {} ({})", address_.text(), obstacle);
    next_reminder = Clock::now() + 30s;
  }
}

/// False if the other end hangs up or takes too long, which is worth another call.
bool Member::await_welcome() {
  const Clock::time_point deadline = Clock::now() + 10s;
  try {
    while (!link_->is_closed() && Clock::now() < deadline) {
      pollfd watched = link_->watch();
      ::poll(&watched, 1, 1000);
      const std::optional<protocol::HostMessage> message =
          link_->shake_hands() ? link_->receive() : std::nullopt;
      if (!message) continue;
      const auto* welcome = std::get_if<protocol::Welcome>(&*message);
      if (welcome == nullptr) throw Error("it spoke out of turn");
      welcome_ = *welcome;
      return true;
    }
  } catch (const Error& error) {
    throw Error("cannot join the front end at {}: {}", address_.text(), error.what());
  }
  return false;
}

void Member::serve(int stop_descriptor) {
  Pulse pulse(welcome_.rank_timeout_seconds);
  double silent_seconds = 0;
  while (true) {
    while (std::optional<protocol::HostMessage> message = link_->receive()) {
      silent_seconds = 0;
      if (!obey(*message)) return;
    }
    if (link_->is_closed()) throw Error("lost the front end at {}: its connection closed", address_.text());
    if (is_watched_ && silent_seconds > welcome_.rank_timeout_seconds) {
      throw Error("lost the front end at {}: it has been silent for {} s, the --rank-timeout",
                  address_.text(), welcome_.rank_timeout_seconds);
    }
    for (protocol::Relay& report : ranks_.receive()) link_->send(std::move(report));
    if (is_watched_ && pulse.take_beat()) link_->send(protocol::Heartbeat{});

    std::vector<pollfd> watched = {{stop_descriptor, POLLIN, 0}, link_->watch()};
    ranks_.add_watches(watched);
    silent_seconds += pulse.wait(watched);
    if (watched.front().revents != 0) return;
  }
}

bool Member::obey(protocol::HostMessage& message) {
  if (const auto* command = std::get_if<protocol::Relay>(&message)) {
    ranks_.send(*command);
  } else if (const auto* admission = std::get_if<protocol::Admission>(&message)) {
    log::info("joined the front end at {} with {}; waiting for the other hosts", address_.text(),
              admission->ranks);
    is_admitted_ = true;
  } else if (const auto* survey = std::get_if<protocol::Survey>(&message)) {
    const auto beacon = std::ranges::find_if(survey->beacons, Mailbox::can_reach);
    link_->send(protocol::Sighting{static_cast<int>(beacon - survey->beacons.begin())});
    is_watched_ = true;
  } else if (auto* start = std::get_if<protocol::Start>(&message)) {
    log::info("every host has joined; starting the ranks");
    for (protocol::Assignment& assignment : start->ranks) {
      assignment.settings.model.folder = welcome_.model.folder;
      ranks_.start(assignment);
    }
  } else if (const auto* farewell = std::get_if<protocol::Farewell>(&message)) {
    if (!farewell->cause.empty())
      throw Error("the front end at {} {}: {}", address_.text(),
                  is_admitted_ ? "has failed" : "refused this host", farewell->cause);
    log::info("the front end has stopped");
    return false;
  }
  return true;
}

}  // namespace cleave
