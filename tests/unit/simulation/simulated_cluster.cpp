#include "simulation/simulated_cluster.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "ranks/attention_rank.hpp"
#include "ranks/ffn_rank.hpp"

namespace cleave::simulation {
namespace {

/// A rank with an empty partition may keep what it had.
void check_experts(const Process& process, const placement::Placement& placement) {
  const ranks::ExpertStore& store = dynamic_cast<const ranks::FfnRank&>(*process.rank()).experts();
  int needed = 0;
  int wrong = 0;
  for (int layer = 0; layer < placement.layers(); ++layer) {
    for (int expert = 0; expert < placement.originals(layer); ++expert) {
      const bool is_needed = placement.holds(process.assignment().partition, layer, expert);
      needed += is_needed ? 1 : 0;
      wrong += is_needed != (store.at(layer, expert).up != nullptr) ? 1 : 0;
    }
  }
  if (needed > 0 && wrong > 0) throw Error("a rank's memory differs from the placement in {} experts", wrong);
}

}  // namespace

SimulatedCluster::SimulatedCluster(World& world)
    : world_(world),
      coordinator_(world.scenario.plan,
                   hosts_.emplace_back(world, *this, protocol::Role::ffn, 0, 0, 0).facts(), "secret"),
      connections_{{control::kOwnHost, &hosts_.front()}},
      ids_(world.scenario.visits.size()) {
  for (const auto& [role, ranks, machine] : world.scenario.hosts) add_host(role, ranks, machine);
}

void SimulatedCluster::add_host(protocol::Role role, int ranks, int machine) {
  hosts_.emplace_back(world_, *this, role, ranks, machine, static_cast<int>(hosts_.size()));
}

void SimulatedCluster::admit(control::HostId id, FakeHost& host, const protocol::Offer& offer) {
  connections_[id] = &host;
  tell([&] { coordinator_.admit(id, offer, "ip0"); });
}

void SimulatedCluster::hear(control::HostId id, const protocol::HostMessage& message) {
  tell([&] { coordinator_.handle(id, message); });
}

void SimulatedCluster::hear_close(control::HostId id) {
  tell([&] { coordinator_.lose_host(id, "its connection closed"); });
}

void SimulatedCluster::tell(const Timeline::Event& news) {
  const std::int64_t now = world_.timeline.now();
  coordinator_.elapse(static_cast<double>(now - std::exchange(told_at_, now)) * kSecondsPerTick);
  news();
  coordinator_.advance();
  for (auto& [host, message] : coordinator_.take_outgoing())
    connections_.at(host)->post(host, std::move(message));
  for (auto& [listener, update] : coordinator_.requests().take_deliveries()) (*listener)(std::move(update));

  const int ticks = static_cast<int>(coordinator_.seconds_to_next_deadline() / kSecondsPerTick) + 1;
  if (alarm_at_ > now && alarm_at_ <= now + ticks + 1) return;
  alarm_at_ = now + ticks;
  world_.timeline.after(ticks, [this] { tell([] {}); });
}

Replies SimulatedCluster::run() {
  Timeline& timeline = world_.timeline;
  tell([] {});
  timeline.run_until("the start", [this] { return coordinator_.has_started(); });
  for (int index = 0; const Visit& visit : world_.scenario.visits) {
    unfinished_.insert(index);
    timeline.after(visit.arrival, [this, index] { ask(index); });
    if (visit.patience) {
      timeline.after(visit.arrival + *visit.patience, [this, index] {
        unfinished_.erase(index);
        if (world_.faults.bug != Bug::forgets_to_cancel)
          tell([&] { coordinator_.requests().close(ids_[index]); });
      });
    }
    ++index;
  }
  timeline.run_until("the requests to end", [this] { return unfinished_.empty(); });
  world_.faults.stop();
  // Long enough for what has struck to be noticed.
  for (std::int64_t whole_since = timeline.now();
       timeline.now() < whole_since + std::int64_t{3} * kRankTimeoutTicks;) {
    timeline.run_for(kRankTimeoutTicks / 8, "the cluster to be whole");
    if (!is_whole()) whole_since = timeline.now();
  }
  return replies_;
}

void SimulatedCluster::ask(int visit) {
  if (!unfinished_.contains(visit)) return;
  replies_[visit] = {};
  ids_[visit] = ++last_request_;
  tell([&] {
    coordinator_.requests().open(
        ids_[visit], world_.scenario.visits[visit].request,
        [this, visit](const GenerationUpdate& update) { hear_reply(visit, update); });
  });
}

void SimulatedCluster::hear_reply(int visit, const GenerationUpdate& update) {
  if (!unfinished_.contains(visit)) throw Error("request {} had an update after its end", visit);
  const Scenario& scenario = world_.scenario;
  if (update.finish == FinishReason::error && !scenario.is_deadly(scenario.visits[visit].request)) {
    // Four losses under one request, two of them while it ran alone, cannot be told from its own doing.
    const int least_faults = scenario.victim ? 1 : 4;
    if (update.is_unavailable || world_.faults.struck() < least_faults)
      throw Error("request {} failed: {}", visit, update.error);
    return world_.timeline.after(1, [this, visit] { ask(visit); });
  }
  if (update.prefilled_tokens) {
    GenerationUpdate& reply = replies_[visit];
    if (update.prefilled_tokens <= std::exchange(reply.prefilled_tokens, update.prefilled_tokens) ||
        !reply.tokens.empty())
      throw Error("the prefill of request {} went backwards", visit);
  }
  if (update.draft)
    log::info("request {} accepted {} of {}", visit, update.draft->accepted, update.draft->tokens);
  append(replies_[visit], update);
  if (update.finish != FinishReason::none) unfinished_.erase(visit);
}

bool SimulatedCluster::is_whole() const {
  return std::ranges::all_of(hosts_, &FakeHost::is_settled) &&
         std::ranges::all_of(coordinator_.ranks(),
                             [](const RankStatus& rank) { return rank.state == "ready"; });
}

void SimulatedCluster::check_nothing_is_left() const {
  const std::vector<RankStatus> ranks = coordinator_.ranks();
  for (const RankStatus& rank : ranks) {
    if (rank.queued_tokens != 0)
      throw Error("replica {} still has {} tokens queued", rank.replica, rank.queued_tokens);
  }
  const planning::ClusterPlan& plan = world_.scenario.plan;
  const std::int64_t ffn_ranks = std::ssize(ranks) - plan.attention_ranks();
  std::int64_t processes = 0;
  for (const FakeHost& host : hosts_) {
    for (const Process* process : host.live_processes()) {
      ++processes;
      const bool is_ffn = process->assignment().role == protocol::Role::ffn;
      const std::int64_t links =
          is_ffn ? plan.attention_ranks() : ffn_ranks + plan.settings.tensor_parallel_size - 1;
      if (std::ssize(process->rank()->channels()) != links)
        throw Error("a rank has {} links, and not {}", process->rank()->channels().size(), links);
      if (is_ffn) check_experts(*process, coordinator_.membership().placement());
      const auto* leader = dynamic_cast<const ranks::AttentionRank*>(process->rank());
      if (leader == nullptr) continue;
      const protocol::CacheSize size = leader->cache_size();
      if (leader->cache().free_pages() != size.pages ||
          leader->cache().free_state_slots() != size.state_slots) {
        throw Error("only {} of {} pages and {} of {} state slots came back", leader->cache().free_pages(),
                    size.pages, leader->cache().free_state_slots(), size.state_slots);
      }
    }
  }
  if (processes != std::ssize(ranks))
    throw Error("{} processes are left for {} ranks", processes, ranks.size());
}

}  // namespace cleave::simulation
