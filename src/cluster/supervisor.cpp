#include "cluster/supervisor.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "cluster/deployment.hpp"
#include "cluster/fingerprint.hpp"
#include "cluster/host_facts.hpp"

namespace cleave {
namespace {

constexpr double kReminderSeconds = 30;

void check_model(const protocol::Offer& offer, const ModelSource& model) {
  const Config config = model.read_config();
  check_fingerprint(offer.fingerprint, config, *model.open_checkpoint(config));
}

std::string fastest_common_isa(const Roster& roster) {
  std::vector<std::string> common = roster.hosts.at(kOwnHost).kernels.possible;
  for (const auto& [id, host] : roster.hosts) {
    const std::vector<std::string>& possible = host.kernels.possible;
    std::erase_if(common, [&](const std::string& isa) { return std::ranges::count(possible, isa) == 0; });
  }
  return common.empty() ? "portable" : common.back();
}

}  // namespace

Supervisor::Supervisor(const ClusterPlan& plan, const protocol::Kernels& kernels)
    : plan_(plan),
      beacon_(unique_name()),
      roster_(plan, facts_of_this_host(beacon_, kernels)),
      pulse_(plan.rank_timeout_seconds) {
  if (plan.listens()) reception_.emplace(plan);
  next_reminder_seconds_ = roster_.is_full() ? kReminderSeconds : 0;
}

bool Supervisor::wait(int descriptor) {
  std::vector<pollfd> watched = {{descriptor, POLLIN, 0}};
  if (reception_) reception_->add_watches(watched);
  local_.add_watches(watched);
  for (const auto& [host, remote] : remotes_) watched.push_back(remote.link->watch());

  const double seconds = pulse_.wait(watched);
  seconds_since_start_ += seconds;
  if (phase_ != Phase::gathering) {
    for (Seat& seat : roster_.seats) seat.silent_seconds += seconds;
    for (auto& [host, remote] : remotes_) remote.silent_seconds += seconds;
    if (pulse_.take_beat()) broadcast(protocol::Heartbeat{});
  }
  return watched.front().revents != 0;
}

Supervisor::News Supervisor::step() {
  // Other hosts come first, so that the death of an FFN rank is reported ahead of a complaint about it.
  hear_hosts();
  for (const protocol::Relay& report : local_.receive()) hear_rank(kOwnHost, report);
  if (reception_) {
    for (Reception::Applicant& applicant : reception_->step()) consider(std::move(applicant));
  }
  advance();
  check_patience();
  return std::exchange(news_, {});
}

void Supervisor::send(protocol::RankId rank, const protocol::Command& command) {
  protocol::Relay relay{rank, protocol::encode(command)};
  const HostId host = roster_.seats[rank].host.value_or(kOwnHost);
  host == kOwnHost ? local_.send(relay) : remotes_.at(host).link->send(std::move(relay));
}

void Supervisor::dismiss(const std::string& failure) {
  reception_.reset();
  broadcast(protocol::Farewell{failure});
  // The other hosts hang up once their ranks are gone. Until then ours stay, or theirs would report the loss.
  constexpr double kPatienceMicroseconds = 1e6;
  const Clock::time_point start = Clock::now();
  for (auto& [host, remote] : remotes_) {
    while (!remote.link->discard_input() && microseconds_since(start) < kPatienceMicroseconds) {
      pollfd watched = remote.link->watch();
      ::poll(&watched, 1, 100);
    }
  }
  remotes_.clear();
  local_.end_all();
}

void Supervisor::consider(Reception::Applicant applicant) {
  const protocol::Offer& offer = applicant.offer;
  HostId host = kOwnHost;
  try {
    if (!roster_.is_full()) check_model(offer, plan_.settings.model);  // no reading while we serve
    host = roster_.admit(offer.host, offer.role, offer.ranks);
  } catch (const Error& error) {
    log::warning("refused {} ({}): {}", offer.host.name, offer.host.ip, error.what());
    return applicant.link->send(protocol::Farewell{error.what()});
  }
  log::info("{} joined with {}", roster_.name_of(host), roster_.ranks_of(host));
  if (const std::string& ours = roster_.hosts.at(kOwnHost).kernels.chosen;
      offer.host.kernels.chosen != ours) {
    log::warning(
        "{} runs {} kernels and the front end {}, so results depend on where a token is computed; "
        "CLEAVE_ISA={} on every machine restores the same bits",
        roster_.name_of(host), offer.host.kernels.chosen, ours, fastest_common_isa(roster_));
  }
  applicant.link->send(protocol::Admission{roster_.ranks_of(host)});
  remotes_[host].link = std::move(applicant.link);
  news_.roster_changed = true;
  next_reminder_seconds_ = roster_.is_full() ? seconds_since_start_ + kReminderSeconds : 0;
}

void Supervisor::hear_hosts() {
  for (auto entry = remotes_.begin(); entry != remotes_.end();) {
    auto& [host, remote] = *entry;
    std::string loss;
    std::vector<protocol::HostMessage> messages;
    try {
      while (auto message = remote.link->receive()) messages.push_back(std::move(*message));
      if (remote.link->is_closed()) loss = "its connection closed";
    } catch (const Error& error) {
      loss = error.what();
    }
    for (const protocol::HostMessage& message : messages) hear_host(host, message);
    if (!messages.empty()) remote.silent_seconds = 0;
    if (remote.silent_seconds > plan_.rank_timeout_seconds)
      loss = fmt::format("it has been silent for {} s, the --rank-timeout", plan_.rank_timeout_seconds);

    if (!loss.empty()) lose_host(host, loss);
    entry = loss.empty() ? std::next(entry) : remotes_.erase(entry);
  }
}

/// Until ranks start, another host can take its place.
void Supervisor::lose_host(HostId host, std::string_view cause) {
  const std::string message =
      fmt::format("lost {}, with {}: {}", roster_.name_of(host), roster_.ranks_of(host), cause);
  if (phase_ != Phase::gathering) throw Error("{}", message);
  log::warning("{}", message);
  roster_.release(host);
  news_.roster_changed = true;
  next_reminder_seconds_ = 0;
}

void Supervisor::hear_host(HostId host, const protocol::HostMessage& message) {
  if (const auto* report = std::get_if<protocol::Relay>(&message)) hear_rank(host, *report);
  if (const auto* sighting = std::get_if<protocol::Sighting>(&message);
      sighting && phase_ == Phase::surveying) {
    if (sighting->beacon < 0 || sighting->beacon >= std::ssize(roster_.hosts))
      throw Error("{} cannot reach its own Unix socket", roster_.name_of(host));
    roster_.hosts.at(host).machine = std::next(roster_.hosts.begin(), sighting->beacon)->first;
  }
}

void Supervisor::hear_rank(HostId host, const protocol::Relay& relay) {
  if (relay.rank < 0 || relay.rank >= std::ssize(roster_.seats) || roster_.seats[relay.rank].host != host)
    throw Error("{} speaks for a rank that it does not have", roster_.name_of(host));
  Seat& seat = roster_.seats[relay.rank];
  seat.silent_seconds = 0;
  protocol::Report report = protocol::decode_report(relay.message);
  if (auto* failure = std::get_if<protocol::Failure>(&report))
    throw Error("{}: {}", roster_.name_of(seat), failure->cause);
  if (auto* updates = std::get_if<protocol::Updates>(&report))
    return news_.updates.push_back(std::move(*updates));
  if (auto* whereabouts = std::get_if<protocol::Whereabouts>(&report))
    seat.whereabouts = std::move(*whereabouts);
  if (std::holds_alternative<protocol::Loaded>(report)) seat.has_loaded = true;
  if (auto* ready = std::get_if<protocol::Ready>(&report)) seat.ready = std::move(*ready);
  news_.roster_changed |= !std::holds_alternative<protocol::Heartbeat>(report);
}

void Supervisor::broadcast(const protocol::HostMessage& message) {
  for (auto& [host, remote] : remotes_) remote.link->send(message);
}

void Supervisor::advance() {
  const auto is_placed = [](const auto& host) { return host.second.machine.has_value(); };
  const auto is_started = [](const Seat& seat) { return seat.whereabouts.has_value(); };
  if (phase_ == Phase::gathering && roster_.is_full()) survey();
  if (phase_ == Phase::surveying && std::ranges::all_of(roster_.hosts, is_placed)) start_ranks();
  if (phase_ == Phase::starting && std::ranges::all_of(roster_.seats, is_started)) link_ranks();
  if (phase_ == Phase::loading && std::ranges::all_of(roster_.seats, &Seat::has_loaded)) probe_links();
}

void Supervisor::survey() {
  protocol::Survey survey;
  for (const auto& [id, host] : roster_.hosts) survey.beacons.push_back(host.beacon);
  broadcast(survey);
  phase_ = Phase::surveying;
}

void Supervisor::start_ranks() {
  // Our ranks are to be found where other machines found us.
  for (const auto& [host, remote] : remotes_) {
    if (roster_.hosts.at(host).machine != kOwnHost) roster_.hosts.at(kOwnHost).ip = remote.link->local_ip();
  }
  const Deployment deployment = deploy(plan_, roster_);
  std::map<HostId, protocol::Start> starts;
  for (const protocol::Assignment& assignment : deployment.assignments) {
    Seat& seat = roster_.seats[assignment.id];
    if (seat.is_ffn()) seat.expert_bytes = deployment.expert_bytes[seat.index];
    starts[seat.host.value_or(kOwnHost)].ranks.push_back(assignment);
  }
  for (auto& [host, remote] : remotes_) remote.link->send(starts[host]);
  for (const protocol::Assignment& assignment : starts[kOwnHost].ranks) local_.start(assignment);
  phase_ = Phase::starting;
}

void Supervisor::link_ranks() {
  const std::string secret = random_bytes(32);
  for (protocol::RankId rank = 0; rank < std::ssize(roster_.seats); ++rank)
    send(rank, links_of(rank, plan_, roster_, secret));
  phase_ = Phase::loading;
}

void Supervisor::probe_links() {
  for (protocol::RankId rank = 0; rank < std::ssize(roster_.seats); ++rank)
    send(rank, protocol::Probe{plan_.rank_timeout_seconds});
  phase_ = Phase::running;
}

void Supervisor::check_patience() {
  for (const Seat& seat : roster_.seats) {
    if (seat.whereabouts && seat.silent_seconds > plan_.rank_timeout_seconds) {
      throw Error("{} (pid {}) has been silent for {} s, the --rank-timeout", roster_.name_of(seat),
                  seat.whereabouts->pid, plan_.rank_timeout_seconds);
    }
  }
  if (roster_.is_ready()) return;
  if (seconds_since_start_ > plan_.startup_timeout_seconds)
    throw Error("waited {} s, the --startup-timeout, for {}", plan_.startup_timeout_seconds,
                roster_.awaited());
  if (seconds_since_start_ < next_reminder_seconds_) return;
  log::info("waiting for {}{}", roster_.awaited(),
            reception_ && !roster_.is_full() ? " at " + reception_->address().text() : "");
  next_reminder_seconds_ = seconds_since_start_ + kReminderSeconds;
}

}  // namespace cleave
