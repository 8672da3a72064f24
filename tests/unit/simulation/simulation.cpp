#include "simulation/simulation.hpp"

#include <algorithm>
#include <deque>

#include "base/log.hpp"
#include "cpu/cpu_device.hpp"
#include "ranks/attention_rank.hpp"
#include "ranks/ffn_rank.hpp"
#include "simulation/fake_channel.hpp"
#include "simulation/fake_front_end.hpp"
#include "simulation/scenario.hpp"

namespace cleave::simulation {
namespace {

constexpr int kMostEvents = 1'000'000;

/// The loop around a rank. Like the real one it sleeps after an idle step, so a rank that calls itself idle
/// with work in hand leaves its requests unfinished.
class Process {
 public:
  Process(Timeline& timeline, int ticks_per_step) : timeline_(timeline), ticks_per_step_(ticks_per_step) {}

  void wake() {
    if (!std::exchange(is_awake_, true)) timeline_.soon(ticks_per_step_, [this] { step(); });
  }

  Channels channels, peers;
  std::unique_ptr<Rank> rank;

 private:
  void step() {
    is_awake_ = false;
    if (rank->step() || std::ranges::any_of(rank->channels(), &Channel::has_arrival)) wake();
  }

  Timeline& timeline_;
  int ticks_per_step_;
  bool is_awake_ = false;
};

class SimulatedCluster {
 public:
  SimulatedCluster(const Scenario& scenario, const Checkpoint& checkpoint, Device& device, Dice& dice)
      : scenario_(scenario), timeline_(dice.between(0, 1 << 30)) {
    const Settings& settings = scenario.settings;
    for (int index = 0; index < settings.ffn_ranks; ++index) ffn_.emplace_back(timeline_, dice.magnitude(6));
    for (int index = 0; index < scenario.replicas; ++index) add_replica(checkpoint, device, dice);
    for (int index = 0; Process & process : ffn_) {
      process.rank = std::make_unique<FfnRank>(*scenario.architecture, checkpoint, device, settings, index++,
                                               process.channels, scenario.unit_cost);
    }
  }

  Replies run() {
    for (RequestId id = 0; const Visit& visit : scenario_.visits) {
      post(visit.replica, visit.arrival, protocol::Submit{id, visit.request});
      if (visit.patience) post(visit.replica, visit.arrival + *visit.patience, protocol::Cancel{id});
      ++id;
    }
    timeline_.run(kMostEvents);
    return replies_;
  }

  void check_pages() const {
    for (const Process& process : attention_) {
      const auto& rank = dynamic_cast<const AttentionRank&>(*process.rank);
      const protocol::CacheSize size = rank.cache_size();
      if (rank.cache().free_pages() != size.pages || rank.cache().free_tails() != size.tails) {
        throw Error("only {} of {} pages and {} of {} tails came back", rank.cache().free_pages(), size.pages,
                    rank.cache().free_tails(), size.tails);
      }
    }
  }

 private:
  void add_replica(const Checkpoint& checkpoint, Device& device, Dice& dice) {
    std::vector<Process*> ranks = {&attention_.emplace_back(timeline_, dice.magnitude(6))};
    while (std::ssize(ranks) < scenario_.shards) {
      Process& follower = followers_.emplace_back(timeline_, dice.magnitude(6));
      for (Process* earlier : ranks) {
        const int latency = dice.magnitude(6);
        FakeChannel& lower = add_end(*earlier, earlier->peers, scenario_.peer_slot_bytes, latency);
        FakeChannel::connect(lower, add_end(follower, follower.peers, scenario_.peer_slot_bytes, latency),
                             PeerGroup::kSlotsEach);
      }
      ranks.push_back(&follower);
    }
    FrontEnd& front_end = front_ends_.emplace_back(replies_);
    for (int shard = 0; Process * process : ranks) {
      for (Process& ffn : ffn_) {
        const int latency = dice.magnitude(8);
        FakeChannel& asker = add_end(*process, process->channels, scenario_.slot_bytes, latency);
        FakeChannel::connect(asker, add_end(ffn, ffn.channels, scenario_.slot_bytes, latency),
                             Channel::kSlots);
      }
      process->rank = make_attention_rank(*scenario_.architecture, checkpoint, device, scenario_.settings,
                                          front_end, process->channels, shard++, process->peers);
    }
  }

  FakeChannel& add_end(Process& owner, Channels& list, std::int64_t slot_bytes, int latency) {
    const auto end =
        std::make_shared<FakeChannel>(timeline_, slot_bytes, latency, [&owner] { owner.wake(); });
    list.push_back(end);
    return *end;
  }

  void post(int replica, int tick, protocol::Command command) {
    timeline_.after(tick, [this, replica, command = std::move(command)] {
      front_ends_[replica].post(command);
      attention_[replica].wake();
    });
  }

  const Scenario& scenario_;
  Timeline timeline_;
  Replies replies_;
  // Deques, because events and ranks point into them.
  std::deque<FakeFrontEnd> front_ends_;
  std::deque<Process> attention_, followers_, ffn_;
};

/// One request at a time, each prompt in one piece, on a rank that holds all the experts.
Replies serve_solo(const Scenario& scenario, const Checkpoint& checkpoint, Device& device) {
  Settings settings = scenario.settings;
  settings.ffn_ranks = 0;
  settings.stages = 1;
  settings.prefix_caching = false;
  settings.batch = {.sequences = 1, .tokens = settings.max_model_len};
  Replies replies;
  FakeFrontEnd front_end(replies);
  AttentionRank rank(*scenario.architecture, checkpoint, device, settings, front_end, {});
  for (RequestId id = 0; const Visit& visit : scenario.visits) {
    front_end.post(protocol::Submit{id++, visit.request});
    for (int steps = 0; rank.step(); ++steps) {
      if (steps == kMostEvents) throw Error("a solo run is still busy after {} steps", steps);
    }
  }
  return replies;
}

void check_reply(RequestId id, const GenerationUpdate& reply, const GenerationUpdate& solo,
                 bool is_cancelled) {
  const bool has_finished = reply.finish != FinishReason::none;
  if (!has_finished && !is_cancelled) throw Error("every rank sleeps, but request {} is unfinished", id);
  if (has_finished && reply.finish != solo.finish) throw Error("request {} ended for another reason", id);
  const auto compare = [&](const char* part, const auto& ours, const auto& expected) {
    const auto same = std::ranges::mismatch(ours, expected).in1 - ours.begin();
    if (same < std::ssize(ours) || (has_finished && same < std::ssize(expected))) {
      throw Error("request {} departs from its solo run at token {} of its {}", id, same, part);
    }
  };
  compare("prompt", reply.prompt, solo.prompt);
  compare("reply", reply.tokens, solo.tokens);
}

}  // namespace

void simulate(std::uint64_t seed) {
  Dice dice(seed);
  const std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), 1);
  const Scenario scenario(dice, *device);
  log::info("seed {}: {}", seed, scenario.describe());
  const std::unique_ptr<Checkpoint> checkpoint = make_dummy_checkpoint(scenario.config);

  SimulatedCluster cluster(scenario, *checkpoint, *device, dice);
  Replies replies = cluster.run();
  const Replies solo = serve_solo(scenario, *checkpoint, *device);
  for (RequestId id = 0; const Visit& visit : scenario.visits) {
    check_reply(id, replies[id], solo.at(id), visit.patience.has_value());
    ++id;
  }
  cluster.check_pages();
}

}  // namespace cleave::simulation
