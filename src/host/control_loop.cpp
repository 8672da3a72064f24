#include "host/control_loop.hpp"

#include <functional>

#include "base/log.hpp"
#include "host/host_facts.hpp"
#include "host/secrets.hpp"

namespace cleave::host {
namespace {

constexpr std::chrono::seconds kWaitLogInterval{30};
constexpr std::chrono::seconds kCloseTimeout{1};

}  // namespace

ControlLoop::ControlLoop(const planning::ClusterPlan& plan, const protocol::InstructionSets& instruction_sets)
    : plan_(plan),
      probe_socket_(unique_name()),
      coordinator_(
          plan, facts_of_this_host(probe_socket_, instruction_sets, plan.gpus), random_bytes(32),
          [this](const control::RankSlot& slot, const protocol::Report& report) {
            if (trace_)
              trace_->record(slot, coordinator_.membership().machine_of(slot) == control::kOwnHost, report);
          },
          [this](const checkpoint::MatrixHash& matrix) -> std::optional<std::uint64_t> {
            const checkpoint::Checkpoint* copy = join_listener_ ? join_listener_->own_copy() : nullptr;
            if (copy == nullptr) return std::nullopt;
            return copy->hash(matrix.tensor, matrix.matrix);
          }),
      clock_(plan.rank_timeout_seconds),
      next_wait_log_(Clock::now() + kWaitLogInterval) {
  if (plan.listens()) join_listener_.emplace(plan);
  if (plan.trace_file) trace_.emplace(*plan.trace_file, plan.shape.layers);
}

bool ControlLoop::ClosingLink::is_done() const {
  return link->discard_input() || Clock::now() > since + kCloseTimeout;
}

bool ControlLoop::wait(int descriptor) {
  std::vector<pollfd> watched = {{descriptor, POLLIN, 0}};
  if (join_listener_) join_listener_->add_watches(watched);
  local_.add_watches(watched);
  for (const auto& [host, link] : remotes_) watched.push_back(link->watch());
  for (const ClosingLink& closing : closing_) watched.push_back(closing.link->watch());
  seconds_slept_ += clock_.wait(watched, local_.has_reports() ? 0 : timeout_seconds_);
  return watched.front().revents != 0;
}

void ControlLoop::tick() {
  coordinator_.elapse(std::exchange(seconds_slept_, 0));
  receive_messages();
  if (join_listener_) {
    for (auto& [link, offer, mismatch] : join_listener_->tick()) {
      const std::string our_ip = link->local_ip();
      remotes_[++last_host_] = std::move(link);
      if (mismatch.empty()) {
        coordinator_.admit(last_host_, offer, our_ip);
      } else {
        coordinator_.refuse(last_host_, offer, mismatch);
      }
    }
  }
  coordinator_.advance();
  send_outgoing();
  timeout_seconds_ = coordinator_.seconds_to_next_deadline();
  closing_.remove_if(std::mem_fn(&ClosingLink::is_done));
  if (!coordinator_.is_ready()) log_what_is_awaited();
}

void ControlLoop::receive_messages() {
  for (const auto& [host, link] : remotes_) {
    try {
      while (const std::optional<protocol::HostMessage> message = link->receive())
        coordinator_.handle(host, *message);
      if (link->is_closed()) coordinator_.lose_host(host, "its connection closed");
    } catch (const Error& error) {
      coordinator_.lose_host(host, error.what());
    }
  }
  for (protocol::Relay& report : local_.receive()) coordinator_.handle(control::kOwnHost, std::move(report));
}

void ControlLoop::send_outgoing() {
  for (const auto& [host, message] : coordinator_.take_outgoing()) {
    const auto remote = remotes_.find(host);
    if (host == control::kOwnHost && message) {
      local_.handle(*message);
    } else if (remote != remotes_.end() && message) {
      remote->second->send(*message);
    } else if (remote != remotes_.end()) {  // no message means "hang up"
      closing_.push_back({std::move(remotes_.extract(remote).mapped())});
    }
  }
}

/// Logs at once when the set of ranks without a host changes, and otherwise at intervals.
void ControlLoop::log_what_is_awaited() {
  const std::string absent = coordinator_.membership().name_those(
      [](const control::RankSlot& slot) { return !slot.host && !slot.is_added; });
  const bool has_changed = std::exchange(last_absent_, absent) != absent && !absent.empty();
  if (!has_changed && Clock::now() < next_wait_log_) return;
  next_wait_log_ = Clock::now() + kWaitLogInterval;
  const std::string where = join_listener_ && !absent.empty() ? join_listener_->address().text() : "";
  if (coordinator_.has_started()) {
    log::warning("requests must wait for {}{}", coordinator_.awaited(),
                 where.empty() ? "" : "; hosts join at " + where);
  } else {
    log::info("waiting for {}{}", coordinator_.awaited(), where.empty() ? "" : " at " + where);
  }
}

/// Polls the ranks once more, so that the trace has their last spans.
void ControlLoop::collect_last_spans() {
  coordinator_.poll_ranks();
  send_outgoing();
  const Clock::time_point deadline = Clock::now() + kCloseTimeout;
  for (timeout_seconds_ = 0.01; !coordinator_.is_up_to_date() && Clock::now() < deadline; wait(-1))
    receive_messages();
}

void ControlLoop::shut_down(const std::string& failure) {
  join_listener_.reset();
  if (trace_) collect_last_spans();
  trace_.reset();
  for (auto& [host, link] : std::exchange(remotes_, {})) {
    link->send(protocol::Shutdown{failure});
    closing_.push_back({std::move(link)});
  }
  for (const ClosingLink& closing : std::exchange(closing_, {})) {
    while (!closing.is_done()) transport::wait_for(closing.link->watch(), std::chrono::milliseconds(100));
  }
  local_.kill_all();
}

}  // namespace cleave::host
