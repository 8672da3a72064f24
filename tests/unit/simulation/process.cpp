#include "simulation/process.hpp"

#include <algorithm>

#include "ranks/attention_rank.hpp"
#include "ranks/ffn_rank.hpp"

namespace cleave::simulation {
namespace {

using protocol::Role;

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

Moment moment_of(const protocol::Command& command) {
  return std::visit(Overloaded{[](const protocol::Connect& order) {
                                 return order.initiates ? Moment::asked_to_probe : Moment::asked_to_open;
                               },
                               [](const protocol::Disconnect&) { return Moment::asked_to_close; },
                               [](const protocol::Submit&) { return Moment::given_request; },
                               [](const protocol::Cancel&) { return Moment::asked_to_cancel; },
                               [](const protocol::Place&) { return Moment::asked_to_place; },
                               [](const auto&) { return Moment::polled; }},
                    command);
}

Moment moment_of(const protocol::Report& report) {
  const auto of_link = [](const protocol::LinkEvent& news) {
    return std::array{Moment::telling_opened, Moment::telling_proven,
                      Moment::telling_broken}[static_cast<int>(news.state)];
  };
  return std::visit(Overloaded{[](const protocol::Endpoints&) { return Moment::sending_endpoints; },
                               [](const protocol::Loaded&) { return Moment::telling_loaded; }, of_link,
                               [](const protocol::Updates& updates) {
                                 if (updates.ends_step && updates.is_mid_step)
                                   return Moment::passing_a_prefill;
                                 return updates.ends_step ? Moment::telling_tokens : Moment::telling_begun;
                               },
                               [](const protocol::Placed&) { return Moment::telling_placed; },
                               [](const auto&) { return Moment::telling_status; }},
                    report);
}

}  // namespace

Process::Process(World& world, protocol::Assignment assignment, Host host)
    : world_(world),
      assignment_(std::move(assignment)),
      host_(std::move(host)),
      ticks_per_step_(world.dice.magnitude(6)),
      ucx_ip_(assignment_.ucx_ip) {
  run_soon(ticks_per_step_, [this] {
    send(endpoints());
    run_soon(world_.dice.magnitude(11), [this] { build(); });
  });
}

void Process::build() {
  const Scenario& scenario = world_.scenario;
  const models::Architecture& architecture = *scenario.architecture;
  const ranks::RankIo io{*this, *this, [this] { return static_cast<double>(world_.timeline.now()); }};
  if (assignment_.role == Role::ffn) {
    rank_ = std::make_unique<ranks::FfnRank>(architecture, world_.checkpoint, world_.device,
                                             assignment_.expert_config(), assignment_.partition,
                                             scenario.unit_cost, io, this);
  } else {
    rank_ = ranks::make_attention_rank(architecture, world_.checkpoint, world_.device, assignment_, io);
  }
  rank_->report_loaded({"simulated", 1, rank_->cache_size()});
  wake();
}

std::future<Process::Batch> Process::load(int layer, std::vector<int> experts) {
  const auto promise = std::make_shared<std::promise<Batch>>();
  run_soon(world_.dice.magnitude(10), [this, promise, layer, experts] {
    pass(Moment::loading_experts);
    const layers::WeightLoader loader{world_.checkpoint, world_.device, assignment_.settings.numerics};
    Batch batch;
    for (const int expert : experts)
      batch.experts.push_back(world_.scenario.architecture->load_expert(loader, layer, expert));
    promise->set_value(std::move(batch));
    wake();
  });
  return promise->get_future();
}

void Process::run_soon(int usual_ticks, const Timeline::Event& code) {
  world_.timeline.soon(usual_ticks, [this, code] { act([this, code] { run(code); }); });
}

void Process::run(const Timeline::Event& code) {
  try {
    if (is_alive_) code();
  } catch (const Death&) {
    die();
  }
}

void Process::act(Timeline::Event effect) {
  stalls_ > 0 ? held_back_.push_back(std::move(effect)) : effect();
}

void Process::wake() {
  if (rank_ && !std::exchange(is_awake_, true)) run_soon(ticks_per_step_, [this] { step(); });
}

void Process::step() {
  is_awake_ = false;
  if (rank_->step() || std::ranges::any_of(rank_->channels(), &transport::Channel::has_arrival))
    return wake();
  // The next poll would hide it.
  if (rank_->step()) throw Error("a rank called itself idle with work in hand");
  const std::optional<double> time = rank_->wake_at();
  if (time && std::exchange(alarm_at_, *time) != *time)
    world_.timeline.after(static_cast<int>(*time - rank_->now()) + 1, [this] { wake(); });
}

void Process::post(protocol::Command command) {
  if (std::holds_alternative<protocol::Poll>(command)) {
    act([this] {
      if (is_alive_) host_.hear(*this, protocol::Heartbeat{});
    });
  }
  if (const auto* next = std::get_if<protocol::Assignment>(&command)) assignment_.partition = next->partition;
  inbox_.push_back(std::move(command));
  wake();
}

std::optional<protocol::Command> Process::receive() {
  if (inbox_.empty()) return std::nullopt;
  protocol::Command command = std::move(inbox_.front());
  inbox_.pop_front();
  pass(moment_of(command));
  if (const auto* submit = std::get_if<protocol::Submit>(&command);
      submit && world_.scenario.is_deadly(submit->request))
    deadly_tickets_.insert(submit->id);
  return command;
}

void Process::send(const protocol::Report& report) {
  if (const auto* event = std::get_if<protocol::LinkEvent>(&report);
      event != nullptr && event->cause.ends_with("is not held here") &&
      world_.faults.bug != Bug::forgets_to_close)
    throw std::logic_error("rows came for an expert that had left");
  pass(moment_of(report));
  act([this, report] { host_.hear(*this, report); });
  const auto* updates = std::get_if<protocol::Updates>(&report);
  const auto is_deadly = [this](RequestId ticket) { return deadly_tickets_.contains(ticket); };
  if (updates == nullptr || std::ranges::none_of(updates->begun, is_deadly)) return;
  if (world_.scenario.victim == Role::attention) throw Death{};
  has_deadly_rows_ = true;
}

protocol::Endpoints Process::endpoints() const { return {1, "mailbox", ucx_ip_, ucx_ip_}; }

std::shared_ptr<transport::Channel> Process::open(const protocol::Connect& order) {
  if (order.address.empty() || (order.transport == protocol::Transport::ucx && ucx_ip_.empty()))
    throw std::logic_error("a link has no address");
  std::shared_ptr<FakeChannel> end;
  if (order.initiates) {
    end = std::move(world_.unclaimed_ends.extract(order.key).mapped());
  } else {
    const bool is_shard = order.peer_role == assignment_.role;
    std::tie(world_.unclaimed_ends[order.key], end) = FakeChannel::make_pair(
        world_.timeline, is_shard ? world_.scenario.peer_slot_bytes : world_.scenario.slot_bytes,
        world_.dice.magnitude(is_shard ? 6 : 8),
        is_shard ? exchange::PeerGroup::kSlotsEach : transport::Channel::kSlots);
    world_.unclaimed_ends[order.key]->joins_shards = end->joins_shards = is_shard;
  }
  end->claim(*this);
  return end;
}

void Process::before_publishing(FakeChannel& channel, std::vector<std::byte>& message) {
  const bool is_ffn = assignment_.role == Role::ffn;
  const Moment with_rows = is_ffn ? Moment::sending_reply : Moment::sending_item;
  const Fault fault = pass(channel.joins_shards ? Moment::sending_to_shard
                           : message.empty()    ? Moment::sending_probe
                                                : with_rows);
  channel.is_deadly = has_deadly_rows_ && !message.empty();
  if (channel.joins_shards || message.empty()) return;
  if (fault == Fault::cut_link) channel.cut();
  if (fault == Fault::garble) message.pop_back();
  if (is_ffn && world_.faults.bug == Bug::changes_a_reply) message.back() ^= std::byte{0x10};
}

void Process::before_receiving(FakeChannel& channel, std::span<const std::byte> message) {
  // A short prompt may have no row on the leader.
  has_deadly_rows_ |= channel.joins_shards && channel.has_deadly_peer();
  if (channel.joins_shards || message.empty()) return;
  if (channel.has_deadly_peer()) throw Death{};
  pass(assignment_.role == Role::ffn ? Moment::taking_item : Moment::taking_reply);
}

Fault Process::pass(Moment moment) {
  const Fault fault = world_.faults.strike(moment);
  switch (fault) {
    case Fault::crash: throw Death{};
    case Fault::stall: stall(world_.dice.between(1, kRankTimeoutTicks / 2)); break;
    // It may wake just before it is given up, just after, or never.
    case Fault::hang: stall(world_.dice.between(kRankTimeoutTicks * 7 / 8, kRankTimeoutTicks * 3 / 2)); break;
    case Fault::terminate: act([this] { host_.hear(*this, protocol::Leaving{}); }); break;
    case Fault::cut_host:
    case Fault::kill_host:
    case Fault::drain_host:
    case Fault::add_host: world_.timeline.after(1, [this, fault] { host_.suffer(fault); }); break;
    default: return fault;
  }
  return Fault::none;
}

void Process::stall(int ticks) {
  ++stalls_;
  world_.timeline.after(ticks, [this] {
    --stalls_;
    for (Timeline::Event& effect : std::exchange(held_back_, {})) act(std::move(effect));
  });
}

void Process::kill() {
  world_.timeline.after(world_.dice.pick({1, 1, 100, kRankTimeoutTicks / 4}), [this] { die(); });
}

/// Its host learns of it at once, and its peers when its memory has been freed.
void Process::die() {
  if (!std::exchange(is_alive_, false)) return;
  held_back_.clear();
  if (!world_.dice.one_in(4)) host_.hear(*this, protocol::Failure{});
  world_.timeline.after(world_.dice.magnitude(12), [this] {
    rank_.reset();
    host_.hear(*this, protocol::Ended{"it died"});
  });
}

}  // namespace cleave::simulation
