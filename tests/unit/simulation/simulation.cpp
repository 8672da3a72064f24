#include "simulation/simulation.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "cpu/cpu_device.hpp"
#include "simulation/simulated_cluster.hpp"

namespace cleave::simulation {
namespace {

void check_reply(RequestId id, const GenerationUpdate& reply, const GenerationUpdate& solo,
                 bool is_cancelled) {
  const bool has_finished = reply.finish != FinishReason::none;
  if (!has_finished && !is_cancelled) throw Error("request {} is unfinished", id);
  const auto compare = [&](const char* part, const auto& ours, const auto& expected) {
    const auto same = std::ranges::mismatch(ours, expected).in1 - ours.begin();
    if (same < std::ssize(ours) || (has_finished && same < std::ssize(expected))) {
      throw Error("request {} departs from its solo run at token {} of its {}", id, same, part);
    }
  };
  compare("prompt", reply.prompt, solo.prompt);
  compare("reply", reply.tokens, solo.tokens);
  if (has_finished && reply.finish != solo.finish) throw Error("request {} ended for another reason", id);
}

}  // namespace

void simulate(std::uint64_t seed, Strikes& strikes, Bug bug, bool may_vary) {
  Dice dice(seed);
  const std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), 1);
  Scenario scenario(dice, *device);
  Dice draft_dice(~seed);  // its own, so that a seed's other choices are the same with drafts and without
  const bool speculates = may_vary && !draft_dice.one_in(4);
  if (speculates && draft_dice.one_in(5)) scenario.crowd(draft_dice);
  Dice host_dice(seed << 32);
  if (may_vary && host_dice.one_in(2)) scenario.spread(host_dice, *device);
  const Replies solo = serve_solo(scenario, *scenario.checkpoint, *device);
  if (speculates) scenario.speculate(draft_dice, *device, solo);
  log::info("seed {}: {}", seed, scenario.describe());

  Timeline timeline(dice.between(0, 1 << 30));
  Faults faults(dice, scenario.faults, strikes);
  if (scenario.is_elastic) faults.add_churn(host_dice);
  faults.bug = bug;
  World world{scenario, *scenario.checkpoint, *device, dice, timeline, faults};
  SimulatedCluster cluster(world);
  Replies replies = cluster.run();

  for (RequestId id = 0; const Visit& visit : scenario.visits) {
    if (!scenario.is_deadly(visit.request)) {
      check_reply(id, replies[id], solo.at(id), visit.patience.has_value());
    } else if (replies[id].finish != FinishReason::error && !visit.patience) {
      throw Error("request {} kills ranks, and yet did not fail", id);
    }
    ++id;
  }
  cluster.check_nothing_is_left();
}

}  // namespace cleave::simulation
