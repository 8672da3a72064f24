#include "simulation/fake_host.hpp"

#include <algorithm>

#include "base/byte_size.hpp"

namespace cleave::simulation {
namespace {

using protocol::Role;

template <typename Kind>
bool is(const auto& message) {
  return std::holds_alternative<Kind>(message);
}

}  // namespace

FakeHost::FakeHost(World& world, Switchboard& front_end, Role role, int ranks, int machine, int serial)
    : world_(world),
      front_end_(front_end),
      offer_{.role = role,
             .ranks = ranks,
             .host = {.name = fmt::format("host{}", serial),
                      .ip = fmt::format("ip{}", machine),
                      .probe_socket = fmt::format("{} {}", machine, serial),
                      .free_memory_bytes = 64 * kGiB}},
      machine_(machine),
      inward_(world.timeline, world.dice.magnitude(6)),
      outward_(world.timeline, world.dice.magnitude(6)) {
  if (ranks == 0) connection_ = control::kOwnHost;
  offer_.takes_share = world.scenario.is_elastic && !world.dice.one_in(4);
  if (ranks > 0)
    world_.timeline.after(world.dice.magnitude(world.scenario.is_elastic ? 14 : 17), [this] { call(); });
}

void FakeHost::call() {
  if (has_gone_) return;
  is_cut_ = false;
  connection_ = front_end_.next_id();
  outward_.send([this, id = *connection_, offer = offer_] { front_end_.admit(id, *this, offer); });
}

void FakeHost::send(const protocol::HostMessage& message) {
  if (!connection_ || is_cut_) return;
  outward_.send([this, id = *connection_, bytes = protocol::encode(message)] {
    front_end_.hear(id, protocol::decode_host_message(bytes));
  });
}

void FakeHost::post(control::HostId connection, std::optional<protocol::HostMessage> message) {
  inward_.send([this, connection, message = std::move(message)] {
    if (connection_ != connection || is_cut_) return;
    message ? obey(protocol::decode_host_message(protocol::encode(*message))) : lose_front_end();
  });
}

void FakeHost::obey(const protocol::HostMessage& message) {
  const Bug bug = world_.faults.bug;
  if (const auto* relay = std::get_if<protocol::Relay>(&message); relay && assigned_.contains(relay->rank)) {
    protocol::Command command = protocol::decode_command(relay->message);
    if (auto* submit = std::get_if<protocol::Submit>(&command); submit && bug == Bug::forgets_progress)
      submit->progress = {};
    if (is<protocol::Disconnect>(command) && bug == Bug::forgets_to_close) return;
    if (const auto* place = std::get_if<protocol::Place>(&command);
        place && bug == Bug::forgets_to_switch &&
        assigned_.at(relay->rank)->assignment().role == Role::attention)
      return send(
          protocol::Relay{relay->rank, protocol::encode(protocol::Placed{place->placement.version()})});
    assigned_.at(relay->rank)->post(std::move(command));
  } else if (const auto* order = std::get_if<protocol::Start>(&message)) {
    start(order->assignment);
  } else if (const auto* stop = std::get_if<protocol::Stop>(&message);
             stop && assigned_.contains(stop->rank)) {
    if (bug != Bug::forgets_to_stop) assigned_.at(stop->rank)->kill();
  } else if (const auto* probe = std::get_if<protocol::Probe>(&message)) {
    const auto probe_socket = std::ranges::find_if(
        probe->sockets, [&](const std::string& name) { return std::stoi(name) == machine_; });
    send(protocol::ProbeResult{static_cast<int>(probe_socket - probe->sockets.begin())});
  } else if (const auto* admission = std::get_if<protocol::Admission>(&message)) {
    offer_.partitions = offer_.cached_partitions = admission->partitions;
  } else if (is<protocol::Heartbeat>(message) && connection_ != control::kOwnHost) {
    send(message);
  } else if (is<protocol::Shutdown>(message)) {
    go();
  }
}

void FakeHost::start(const protocol::Assignment& assignment) {
  if (assigned_.contains(assignment.id)) throw Error("two processes were to share slot {}", assignment.id);
  if (!spares_.empty()) {
    const auto same = spares_.find(assignment.partition);
    Process* spare = assigned_[assignment.id] =
        spares_.extract(same == spares_.end() ? spares_.begin() : same).mapped();
    ++stale_loads_[spare];
    spare->post(assignment);
    return send(protocol::Relay{assignment.id, protocol::encode(spare->endpoints())});
  }
  assigned_[assignment.id] = &processes_.emplace_back(
      world_, assignment,
      Process::Host{std::bind_front(&FakeHost::hear, this), std::bind_front(&FakeHost::suffer, this)});
}

void FakeHost::hear(Process& process, const protocol::Report& report) {
  // As LocalRanks does, it passes on only the answer to a process's last assignment, and what follows.
  int& stale_loads = stale_loads_[&process];
  if (is<protocol::Loaded>(report) ? stale_loads-- > 0 : is<protocol::Placed>(report) && stale_loads >= 0)
    return;
  const auto is_this = [&](const auto& entry) { return entry.second == &process; };
  if (const auto slot = std::ranges::find_if(assigned_, is_this); slot != assigned_.end())
    send(protocol::Relay{slot->first, protocol::encode(report)});
  if (!is<protocol::Ended>(report)) return;
  std::erase_if(assigned_, is_this);
  std::erase_if(spares_, is_this);
}

void FakeHost::suffer(Fault fault) {
  if (fault == Fault::add_host && world_.scenario.plan.settings.ffn_ranks > 0)
    return front_end_.add_host(Role::ffn, 1, world_.dice.between(0, 3));
  if (connection_ == control::kOwnHost || !is_settled() || has_gone_) return;
  if (fault == Fault::drain_host) {
    is_leaving_ = true;
    send(protocol::Leaving{});
  } else if (fault == Fault::kill_host) {
    outward_.send([this, id = connection_.value_or(control::kOwnHost)] { front_end_.hear_close(id); });
    go();
  } else if (fault == Fault::cut_host) {
    // Either side may notice first.
    is_cut_ = true;
    world_.timeline.after(world_.dice.between(1, 2 * kRankTimeoutTicks), [this] { lose_front_end(); });
  }
}

void FakeHost::lose_front_end() {
  connection_.reset();
  for (const auto& [id, process] : std::exchange(assigned_, {})) {
    if (offer_.role == Role::ffn && process->is_alive()) {
      process->post(protocol::Disconnect{});
      spares_.emplace(process->assignment().partition, process);
    } else {
      process->kill();
    }
  }
  if (is_leaving_) return go();
  world_.timeline.after(world_.dice.magnitude(15), [this] { call(); });
}

void FakeHost::go() {
  has_gone_ = true;
  connection_.reset();
  for (Process& process : processes_) process.kill();
  const bool had_share = offer_.role == Role::ffn && !offer_.partitions.empty() &&
                         std::ranges::min(offer_.partitions) >= world_.scenario.plan.settings.ffn_ranks;
  if (!had_share) front_end_.add_host(offer_.role, offer_.ranks, world_.dice.between(0, 3));
}

std::vector<const Process*> FakeHost::live_processes() const {
  std::vector<const Process*> live;
  for (const Process& process : processes_) {
    if (process.is_alive()) live.push_back(&process);
  }
  return live;
}

}  // namespace cleave::simulation
