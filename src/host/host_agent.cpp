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
      probe_socket_(unique_name()),
      facts_(facts_of_this_host(probe_socket_, instruction_sets)) {
  facts_.threads =
      options_.role == planning::HostRole::ffn ? options_.ffn_threads : options_.attention_threads;
  facts_.expert_memory_bytes = options_.expert_memory_bytes;
}

void HostAgent::set_goal(Goal goal) {
  for (Goal former = goal_; former < goal && !goal_.compare_exchange_weak(former, goal);) {
  }
  goal_changed_.signal();
}

void HostAgent::serve() {
  while (connect()) {
    const std::optional<std::string> loss = run_event_loop();
    if (!loss) return;
    log::warning("lost the front end at {}: {}", address_.text(), *loss);
    link_.reset();
    ranks_.put_on_standby();
  }
}

bool HostAgent::connect() {
  cluster_token(address_);  // throws if there is none, which no retry would mend
  const Clock::time_point start = Clock::now();
  for (Clock::time_point next_log = start; goal_ == Goal::serve;) {
    std::string failure = "it did not complete the handshake";
    link_.reset();
    try {
      address_ = options_.rendezvous();  // resolved again, as the front end may have moved
      link_ = std::make_unique<HostLink>(transport::tcp::connect(address_, 2s),
                                         transport::TlsStream::Side::client, cluster_token(address_));
    } catch (const Error& error) {
      failure = error.what();
    }
    if (std::optional<protocol::Welcome> welcome = link_ ? await_welcome() : std::nullopt) {
      send_offer(std::move(*welcome));
      return true;
    }

    if (microseconds_since(start) / 1e6 > options_.startup_timeout_seconds) {
      throw Error(
          "waited {} s, the --startup-timeout, for the front end at {}: {}; see --afd-host and --afd-port",
          options_.startup_timeout_seconds, address_.text(), failure);
    }
    if (Clock::now() >= next_log) {
      log::info("waiting for the front end at {} ({})", address_.text(), failure);
      next_log = Clock::now() + 30s;
    }
    ranks_.receive();  // reaps standby processes that have died
    transport::wait_for({goal_changed_.descriptor(), POLLIN, 0}, 100ms);
  }
  return false;
}

/// Returns nothing if the front end hangs up or times out, in which case the caller retries.
std::optional<protocol::Welcome> HostAgent::await_welcome() {
  const Clock::time_point deadline = Clock::now() + 10s;
  try {
    while (!link_->is_closed() && Clock::now() < deadline && goal_ == Goal::serve) {
      const std::optional<protocol::HostMessage> message =
          link_->handshake() ? link_->receive() : std::nullopt;
      if (!message) {
        transport::wait_for(link_->watch(), 100ms);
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

void HostAgent::send_offer(protocol::Welcome welcome) {
  const bool is_ffn = options_.role == planning::HostRole::ffn;
  const protocol::Role role = is_ffn ? protocol::Role::ffn : protocol::Role::attention;
  if (facts_.gpus.empty() && std::ranges::count(welcome.roles_on_gpus, role) > 0) facts_.gpus = find_gpus_();

  protocol::ModelSource& model = welcome.model;
  const bool is_same_model = may_have_ranks_ && welcome.revision == welcome_.revision &&
                             model.config_values == fingerprint_.config &&
                             model.dummy_weights == welcome_.model.dummy_weights;
  model.path = is_same_model ? welcome_.model.path : locate_(welcome.revision, /*need_weights=*/false);
  const checkpoint::Config config = model.read_config();
  protocol::Fingerprint fingerprint = take_fingerprint(config);
  // With another config the offer will be refused, so the weights are not worth downloading.
  if (fingerprint.config == model.config_values) {
    if (!is_same_model) model.path = locate_(welcome.revision, !model.dummy_weights);
    fingerprint = take_fingerprint(config, *model.open_checkpoint(config, checkpoint::ShardFiles::present));
    pin_files(model, config);
  }
  if (fingerprint != fingerprint_) ranks_.keep_only({});

  protocol::Offer offer{role, options_.local_ranks.value_or(0), {}, facts_, fingerprint};
  if (!is_ffn) offer.first_shard = options_.first_shard;
  offer.host.ip = link_->local_ip();
  // In a cluster of the same shape we ask for the ranks that we had, as the other hosts will rejoin too.
  if (is_ffn ? welcome.ffn_ranks == welcome_.ffn_ranks
             : welcome.attention_ranks == welcome_.attention_ranks) {
    offer.ranks = options_.local_ranks.value_or(static_cast<int>(admission_.partitions.size()));
    offer.partitions = admission_.partitions;
  }
  link_->send(offer);
  welcome_ = std::move(welcome);
  fingerprint_ = std::move(fingerprint);
  is_admitted_ = false;
  may_have_ranks_ = true;
}

std::optional<std::string> HostAgent::run_event_loop() {
  constexpr double kAdmissionTimeoutSeconds = 60;
  HeartbeatClock clock(welcome_.rank_timeout_seconds);
  double silent_seconds = 0;
  for (bool has_asked_to_leave = false; goal_ != Goal::stop;) {
    std::vector<protocol::HostMessage> messages;
    try {
      while (std::optional<protocol::HostMessage> message = link_->receive())
        messages.push_back(std::move(*message));
    } catch (const Error& error) {
      return error.what();
    }
    for (protocol::HostMessage& message : messages) {
      silent_seconds = 0;
      if (!handle(message)) return std::nullopt;
    }
    if (link_->is_closed()) return "its connection closed";
    const double timeout_seconds =
        std::max(welcome_.rank_timeout_seconds, is_admitted_ ? 0 : kAdmissionTimeoutSeconds);
    if (silent_seconds > timeout_seconds)
      return fmt::format("it has been silent for {} s, the --rank-timeout", timeout_seconds);

    if (goal_ == Goal::leave && !std::exchange(has_asked_to_leave, true)) {
      log::info("handing over this host's work; another signal ends it at once");
      link_->send(protocol::Leaving{});
    }
    for (protocol::Relay& report : ranks_.receive()) {
      rank_log_.note_report(report);
      link_->send(std::move(report));
    }
    if (clock.take_beat()) link_->send(protocol::Heartbeat{});

    std::vector<pollfd> watched = {{goal_changed_.descriptor(), POLLIN, 0}, link_->watch()};
    ranks_.add_watches(watched);
    silent_seconds += clock.wait(watched);
    if (watched.front().revents != 0) goal_changed_.clear();
  }
  return std::nullopt;
}

bool HostAgent::handle(protocol::HostMessage& message) {
  if (const auto* probe = std::get_if<protocol::Probe>(&message)) {
    const auto reachable = std::ranges::find_if(probe->sockets, transport::Mailbox::can_reach);
    link_->send(protocol::ProbeResult{static_cast<int>(reachable - probe->sockets.begin())});
  } else if (const auto* admission = std::get_if<protocol::Admission>(&message)) {
    log::info("joined the front end at {} with {}; its log says when the cluster is ready", address_.text(),
              admission->ranks);
    is_admitted_ = true;
    admission_ = *admission;
    ranks_.keep_only(admission->partitions);
  } else if (std::holds_alternative<protocol::Heartbeat>(message)) {
    link_->send(message);
  } else if (const auto* shutdown = std::get_if<protocol::Shutdown>(&message)) {
    if (!shutdown->cause.empty())
      throw Error("the front end at {} {}: {}", address_.text(),
                  is_admitted_ ? "has dismissed this host" : "refused this host", shutdown->cause);
    log::info("{}", goal_ == Goal::leave ? "the work is handed over" : "the front end has stopped");
    return false;
  } else {
    if (auto* start = std::get_if<protocol::Start>(&message)) {
      protocol::Settings& settings = start->assignment.settings;
      settings.model = welcome_.model;
      if (options_.settings.disk_cache.is_on()) settings.disk_cache = options_.settings.disk_cache;
    }
    rank_log_.note_command(message);
    ranks_.handle(message);
  }
  return true;
}

}  // namespace cleave::host
