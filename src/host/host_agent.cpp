#include "host/host_agent.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "host/heartbeat_clock.hpp"
#include "host/host_facts.hpp"
#include "host/secrets.hpp"
#include "host/weights/weight_client.hpp"

namespace cleave::host {

using namespace std::chrono_literals;

HostAgent::HostAgent(planning::ClusterOptions options, const protocol::InstructionSets& instruction_sets,
                     ModelFinder::Locate locate, FindGpus find_gpus)
    : options_(std::move(options)),
      find_gpus_(std::move(find_gpus)),
      address_(options_.rendezvous()),
      finder_(std::move(locate), {options_.afd_host, address_.port(), options_.weight_cache}),
      probe_socket_(unique_name()),
      facts_(facts_of_this_host(probe_socket_, instruction_sets)) {
  facts_.threads = is_ffn() ? options_.ffn_threads : options_.attention_threads;
  facts_.expert_memory_bytes = options_.expert_memory_bytes;
}

void HostAgent::set_goal(Goal goal) {
  for (Goal former = goal_; former < goal && !goal_.compare_exchange_weak(former, goal);) {
  }
  goal_changed_.signal();
}

void HostAgent::serve() {
  cluster_token(address_);  // throws if there is none, which no retry would mend
  for (std::string last_failure; goal_ == Goal::serve;) {
    std::chrono::milliseconds pause{0};
    try {
      if (!serve_once()) return;
      last_failure.clear();
    } catch (const Error& error) {
      if (!options_.is_persistent) throw;
      if (std::exchange(last_failure, error.what()) != error.what())
        log::warning("{}; this host is --persistent, and keeps waiting", error.what());
      // With another token or release there is no link on which to wait.
      const bool is_stranger = link_ && !link_->is_established();
      backoff_ = is_stranger ? 0s : std::clamp(2 * backoff_, 1s, 60s);
      pause = is_stranger ? 5s : 500ms;
      if (!is_admitted_) finder_.forget();
    }
    link_.reset();
    ranks_.put_on_standby();
    idle(pause);
  }
}

bool HostAgent::serve_once() {
  is_admitted_ = false;
  if (!connect()) return false;
  const std::optional<std::string> loss = run_event_loop();
  if (loss) log::warning("lost the front end at {}: {}", address_.text(), *loss);
  backoff_ = 0s;
  return loss || options_.is_persistent;
}

bool HostAgent::connect() {
  const Clock::time_point start = Clock::now();
  for (Clock::time_point next_log = start; goal_ == Goal::serve; idle(100ms)) {
    std::string failure = "it did not complete the handshake";
    try {
      address_ = options_.rendezvous();  // resolved again, as the front end may have moved
      link_ = std::make_unique<HostLink>(transport::tcp::connect(address_, 2s),
                                         transport::TlsStream::Side::client, cluster_token(address_));
    } catch (const Error& error) {
      failure = error.what();
    }
    // The backoff passes with the link open, so that it ends with that front end.
    if (auto welcome = link_ ? await_welcome() : std::nullopt; welcome && idle(backoff_)) {
      try {
        send_offer(std::move(*welcome));
        return true;
      } catch (const WeightClient::Lost& error) {
        failure = error.what();
      }
    }
    link_.reset();
    backoff_ = 0s;

    if (!options_.is_persistent && microseconds_since(start) / 1e6 > options_.startup_timeout_seconds) {
      throw Error(
          "waited {} s, the --startup-timeout, for the front end at {}: {}; see --afd-host and --afd-port",
          options_.startup_timeout_seconds, address_.text(), failure);
    }
    if (Clock::now() >= next_log) {
      log::info("waiting for the front end at {} ({})", address_.text(), failure);
      next_log = Clock::now() + (options_.is_persistent ? 600s : 30s);
    }
  }
  return false;
}

bool HostAgent::idle(std::chrono::milliseconds duration) {
  for (const Clock::time_point end = Clock::now() + duration; Clock::now() < end;) {
    ranks_.receive();  // reaps standby processes that have died
    if (goal_ != Goal::serve || (link_ && link_->discard_input())) return false;
    transport::wait_for({goal_changed_.descriptor(), POLLIN, 0}, 100ms);
  }
  return true;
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
  const protocol::Role role = is_ffn() ? protocol::Role::ffn : protocol::Role::attention;
  const bool is_on_gpu = std::ranges::count(welcome.roles_on_gpus, role) > 0;
  if (facts_.gpus.empty() && is_on_gpu) facts_.gpus = find_gpus_();

  may_have_ranks_ = false;  // standby ranks are no reason to finish a download before we end
  // Any expert may become resident on an attention rank's GPU, between two steps.
  ModelFinder::Found found = finder_.find(welcome, /*needs_every_shard=*/is_on_gpu && !is_ffn());
  may_have_ranks_ = true;
  const bool is_same_model = found.model == model_;
  if (found.model && !is_same_model) {
    ranks_.kill_all();  // `facts_` counts their memory as free
    model_ = std::move(*found.model);
  }

  protocol::Offer offer{role, options_.local_ranks.value_or(0), {}, facts_, std::move(found.fingerprint)};
  offer.host.ip = link_->local_ip();
  if (!is_ffn()) offer.first_shard = options_.first_shard;
  offer.takes_share = options_.is_persistent || !finder_.names_model();
  if (model_.supply) offer.cached_partitions = note_for(welcome).read();
  // In a cluster of the same shape we ask for the ranks that we had, as the other hosts will rejoin too.
  if (ranks_in(welcome) == admitted_among_) {
    offer.ranks = options_.local_ranks.value_or(static_cast<int>(admission_.partitions.size()));
    offer.cached_partitions = admission_.partitions;
    if (is_same_model) offer.partitions = admission_.partitions;
    offer.placement = ranks_.standby_placement();
  }
  link_->send(offer);
  welcome_ = std::move(welcome);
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
    admitted_among_ = ranks_in(welcome_);
    if (model_.supply) note_for(welcome_).write(admission->partitions);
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
      settings.model = model_;
      if (options_.settings.disk_cache.is_on()) settings.disk_cache = options_.settings.disk_cache;
    }
    rank_log_.note_command(message);
    ranks_.handle(message);
  }
  return true;
}

}  // namespace cleave::host
