#include "host/control_loop.hpp"

#include "base/log.hpp"
#include "host/host_facts.hpp"
#include "host/secrets.hpp"

namespace cleave::host {
namespace {

constexpr std::chrono::seconds kBetweenReminders{30};
constexpr std::chrono::seconds kPartingPatience{1};

}  // namespace

ControlLoop::ControlLoop(const planning::ClusterPlan& plan, const protocol::InstructionSets& instruction_sets)
    : plan_(plan),
      beacon_(unique_name()),
      coordinator_(
          plan, facts_of_this_host(beacon_, instruction_sets, plan.gpus), random_bytes(32),
          [this](const control::RankSlot& slot, const protocol::Report& report) {
            if (trace_)
              trace_->hear(slot, coordinator_.membership().machine_of(slot) == control::kOwnHost, report);
          },
          [this](const checkpoint::MatrixHash& matrix) -> std::optional<std::uint64_t> {
            const checkpoint::Checkpoint* copy = join_listener_ ? join_listener_->own_copy() : nullptr;
            if (copy == nullptr) return std::nullopt;
            return copy->hash(matrix.tensor, matrix.matrix);
          }),
      clock_(plan.rank_timeout_seconds),
      next_reminder_(Clock::now() + kBetweenReminders) {
  if (plan.listens()) join_listener_.emplace(plan);
  if (plan.trace_file) trace_.emplace(*plan.trace_file, plan.shape.layers);
}

bool ControlLoop::wait(int descriptor) {
  std::vector<pollfd> watched = {{descriptor, POLLIN, 0}};
  if (join_listener_) join_listener_->add_watches(watched);
  local_.add_watches(watched);
  for (const auto& [host, link] : remotes_) watched.push_back(link->watch());
  for (const Parting& parting : partings_) watched.push_back(parting.link->watch());
  seconds_slept_ += clock_.wait(watched, local_.has_reports() ? 0 : seconds_to_spare_);
  return watched.front().revents != 0;
}

void ControlLoop::step() {
  coordinator_.elapse(std::exchange(seconds_slept_, 0));
  hear_hosts();
  for (protocol::Relay& report : local_.receive()) coordinator_.hear(control::kOwnHost, std::move(report));
  if (join_listener_) {
    for (auto& [link, offer, objection] : join_listener_->step()) {
      const std::string our_ip = link->local_ip();
      remotes_[++last_host_] = std::move(link);
      objection.empty() ? coordinator_.admit(last_host_, offer, our_ip)
                        : coordinator_.refuse(last_host_, offer, objection);
    }
  }
  coordinator_.advance();
  send_outgoing();
  seconds_to_spare_ = coordinator_.seconds_to_spare();
  partings_.remove_if([](const Parting& parting) {
    return parting.link->discard_input() || Clock::now() > parting.since + kPartingPatience;
  });
  if (!coordinator_.is_ready()) remind();
}

void ControlLoop::hear_hosts() {
  for (const auto& [host, link] : remotes_) {
    try {
      while (const std::optional<protocol::HostMessage> message = link->receive())
        coordinator_.hear(host, *message);
      if (link->is_closed()) coordinator_.lose_host(host, "its connection closed");
    } catch (const Error& error) {
      coordinator_.lose_host(host, error.what());
    }
  }
}

void ControlLoop::send_outgoing() {
  for (const auto& [host, message] : coordinator_.take_outgoing()) {
    const auto remote = remotes_.find(host);
    if (host == control::kOwnHost && message) {
      local_.obey(*message);
    } else if (remote != remotes_.end() && message) {
      remote->second->send(*message);
    } else if (remote != remotes_.end()) {
      partings_.push_back({std::move(remotes_.extract(remote).mapped())});
    }
  }
}

/// At once when other hosts are missed, and otherwise now and then.
void ControlLoop::remind() {
  const std::string absent = coordinator_.membership().name_those(
      [](const control::RankSlot& slot) { return !slot.host && !slot.is_added; });
  const bool is_news = std::exchange(last_absent_, absent) != absent && !absent.empty();
  if (!is_news && Clock::now() < next_reminder_) return;
  next_reminder_ = Clock::now() + kBetweenReminders;
  const std::string where = join_listener_ && !absent.empty() ? join_listener_->address().text() : "";
  if (coordinator_.has_started()) {
    log::warning("requests must wait for {}{}", coordinator_.awaited(),
                 where.empty() ? "" : "; hosts join at " + where);
  } else {
    log::info("waiting for {}{}", coordinator_.awaited(), where.empty() ? "" : " at " + where);
  }
}

void ControlLoop::collect_last_spans() {
  coordinator_.poll_ranks();
  send_outgoing();
  const Clock::time_point deadline = Clock::now() + kPartingPatience;
  for (seconds_to_spare_ = 0.01; !coordinator_.is_up_to_date() && Clock::now() < deadline; wait(-1)) {
    hear_hosts();
    for (protocol::Relay& report : local_.receive()) coordinator_.hear(control::kOwnHost, std::move(report));
  }
}

void ControlLoop::dismiss(const std::string& failure) {
  join_listener_.reset();
  if (trace_) collect_last_spans();
  trace_.reset();
  for (auto& [host, link] : std::exchange(remotes_, {})) {
    link->send(protocol::Shutdown{failure});
    partings_.push_back({std::move(link)});
  }
  for (const Parting& parting : std::exchange(partings_, {})) {
    while (!parting.link->discard_input() && Clock::now() < parting.since + kPartingPatience) {
      pollfd watched = parting.link->watch();
      ::poll(&watched, 1, 100);
    }
  }
  local_.end_all();
}

}  // namespace cleave::host
