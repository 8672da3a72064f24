#include "host/local_ranks.hpp"

#include <algorithm>
#include <array>

#include "base/log.hpp"
#include "transport/socket_pair.hpp"

namespace cleave::host {
namespace {

/// A rank on a CPU can follow another placement, and loads only the experts that it lacks.
bool can_become(const protocol::Assignment& former, const protocol::Assignment& next) {
  protocol::ExpertConfig config = former.expert_config();
  if (!former.device.gpu && next.placement.succeeds(former.placement)) config.placement = next.placement;
  return config == next.expert_config();
}

}  // namespace

LocalRanks::Process::Process(protocol::Assignment initial, FileDescriptor parent_socket, int child_socket)
    : assignment(std::move(initial)),
      link(std::move(parent_socket)),
      child({"rank", std::to_string(child_socket), std::to_string(death_watch.mutex_file())},
            std::array{child_socket, death_watch.mutex_file()}) {
  link.queue(protocol::encode(assignment));
  assignment.settings.token_bytes = {};  // large, and only the rank needs it
}

void LocalRanks::Process::kill() {
  is_dying = true;
  child.kill();
}

void LocalRanks::handle(const protocol::HostMessage& message) {
  if (const auto* launch = std::get_if<protocol::Start>(&message)) {
    start(launch->assignment);
  } else if (const auto* stop = std::get_if<protocol::Stop>(&message)) {
    if (Process* process = find(stop->rank)) process->kill();
  } else if (const auto* command = std::get_if<protocol::Relay>(&message)) {
    if (Process* process = find(command->rank)) relay(*process, command->message);
  }
}

/// Keeps an FFN rank's placement for the next front end.
void LocalRanks::relay(Process& process, const std::string& message) {
  process.link.queue(message);
  if (process.assignment.role != protocol::Role::ffn) return;
  try {
    protocol::Command command = protocol::decode_command(message);
    if (auto* place = std::get_if<protocol::Place>(&command))
      process.assignment.placement = std::move(place->placement);
  } catch (const Error&) {
    process.kill();
  }
}

std::optional<placement::Placement> LocalRanks::standby_placement() const {
  const auto standby = std::ranges::find_if(processes_, &Process::is_standby);
  return standby == processes_.end() ? std::nullopt : std::optional(standby->assignment.placement);
}

LocalRanks::Process* LocalRanks::find(protocol::RankId rank) {
  const auto found = std::ranges::find_if(processes_, [&](const Process& process) {
    return process.is_assigned && process.assignment.id == rank;
  });
  return found == processes_.end() ? nullptr : &*found;
}

void LocalRanks::start(const protocol::Assignment& assignment) {
  if (Process* former = find(assignment.id)) {
    former->is_assigned = false;
    former->kill();
  }
  if (reuse_standby(assignment)) return;
  try {
    auto [parent_socket, child_socket] = transport::make_socket_pair();
    processes_.emplace_back(assignment, std::move(parent_socket), child_socket.number());
  } catch (const Error& error) {
    reports_.push_back({assignment.id, protocol::encode(protocol::Failure{error.what()})});
    reports_.push_back({assignment.id, protocol::encode(protocol::Ended{})});
  }
}

bool LocalRanks::reuse_standby(const protocol::Assignment& assignment) {
  for (Process& process : processes_) {
    if (!process.is_standby()) continue;
    if (assignment.fabric || !can_become(process.assignment, assignment)) {
      log::info("the front end's settings have changed, so the experts are loaded again");
      process.kill();
    } else if (assignment.role == protocol::Role::ffn &&
               process.assignment.partition == assignment.partition) {
      process.assignment.id = assignment.id;
      process.assignment.placement = assignment.placement;
      process.is_assigned = true;
      ++process.unanswered_assignments;
      process.link.queue(protocol::encode(assignment));
      if (process.endpoints) report(process, protocol::encode(*process.endpoints));
      return true;
    }
  }
  return false;
}

std::vector<protocol::Relay> LocalRanks::receive() {
  for (Process& process : processes_) {
    // Checked first, so that all the rank's messages are passed on before its death is.
    const bool has_died = process.death_watch.take_death();
    while (std::optional<std::string> message = process.link.receive()) {
      process.death_watch.start();  // a rank locks the mutex before its first message
      if (process.assignment.role != protocol::Role::ffn || inspect_report(process, *message))
        report(process, std::move(*message));
    }
    process.is_dying |= has_died;
    if (has_died) report(process, protocol::encode(protocol::Failure{}));
    if (!process.link.is_closed()) continue;
    const std::string how = fmt::format("its process (pid {}) {}", process.child.pid(), process.child.reap());
    report(process, protocol::encode(protocol::Ended{how}));
  }
  processes_.remove_if([](const Process& process) { return process.link.is_closed(); });
  return std::exchange(reports_, {});
}

/// Keeps what a new front end will need, and returns false for an answer to an earlier one. A standby process
/// has nobody to decide on its SIGTERM, so we do.
bool LocalRanks::inspect_report(Process& process, std::string_view message) {
  try {
    const protocol::Report report = protocol::decode_report(message);
    if (const auto* endpoints = std::get_if<protocol::Endpoints>(&report)) process.endpoints = *endpoints;
    if (std::holds_alternative<protocol::Loaded>(report)) return --process.unanswered_assignments <= 0;
    if (std::holds_alternative<protocol::Placed>(report)) return process.unanswered_assignments <= 0;
    if (std::holds_alternative<protocol::Leaving>(report) && !process.is_assigned) process.kill();
  } catch (const Error&) {
    process.kill();
  }
  return true;
}

void LocalRanks::report(const Process& process, std::string message) {
  if (process.is_assigned) reports_.push_back({process.assignment.id, std::move(message)});
}

void LocalRanks::add_watches(std::vector<pollfd>& watched) const {
  for (const Process& process : processes_) {
    watched.push_back(process.link.watch());
    watched.push_back({process.death_watch.descriptor(), POLLIN, 0});
  }
}

void LocalRanks::put_on_standby() {
  reports_.clear();
  for (Process& process : processes_) {
    process.is_assigned = false;
    if (process.assignment.role == protocol::Role::ffn && !process.assignment.fabric) {
      process.link.queue(protocol::encode(protocol::Disconnect{}));
    } else {
      process.kill();
    }
  }
}

void LocalRanks::keep_only(std::vector<int> partitions) {
  std::vector<Process*> others;
  for (Process& process : processes_) {
    if (!process.is_standby()) continue;
    const auto partition = std::ranges::find(partitions, process.assignment.partition);
    if (partition == partitions.end()) {
      others.push_back(&process);
    } else {
      partitions.erase(partition);
    }
  }
  for (Process* process : others) {
    if (partitions.empty() || process->assignment.device.gpu) {
      process->kill();
    } else {
      process->assignment.partition = partitions.back();
      partitions.pop_back();
    }
  }
}

void LocalRanks::kill_all() {
  std::ranges::for_each(processes_, &Process::kill);
  processes_.clear();
}

}  // namespace cleave::host
