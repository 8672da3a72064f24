#include "simulation/solo.hpp"

#include "ranks/attention_rank.hpp"

namespace cleave::simulation {
namespace {

constexpr int kMaxSteps = 100'000;

class Solitude final : public ranks::FrontEnd, public ranks::Network {
 public:
  std::optional<protocol::Command> receive() override { return std::exchange(command, std::nullopt); }
  void send(const protocol::Report& report) override {
    for (const auto& [id, update] : std::get<protocol::Updates>(report).requests) append(replies[id], update);
  }

  void listen(const std::string& /*ucx_ip*/) override { throw std::logic_error("a solo rank listened"); }
  protocol::Endpoints endpoints() const override { throw std::logic_error("a solo rank was sought"); }
  std::shared_ptr<transport::Channel> open(const protocol::Connect& /*order*/) override {
    throw std::logic_error("a solo rank was linked");
  }

  std::optional<protocol::Command> command;
  Replies replies;
};

}  // namespace

void append(GenerationUpdate& reply, const GenerationUpdate& update) {
  reply.prompt.insert(reply.prompt.end(), update.prompt.begin(), update.prompt.end());
  reply.tokens.insert(reply.tokens.end(), update.tokens.begin(), update.tokens.end());
  reply.finish = update.finish;
}

Replies serve_solo(const Scenario& scenario, const checkpoint::Checkpoint& checkpoint, Device& device) {
  protocol::Settings settings = scenario.plan.settings;
  settings.ffn_ranks = 0;
  settings.expert_copies = 1;
  settings.tensor_parallel_size = 1;
  settings.shard_shares = {};
  settings.ubatches = 1;
  settings.prefix_caching = false;
  settings.batch = {.sequences = 1, .tokens = settings.max_model_len};
  Solitude solitude;
  const protocol::Assignment assignment{.settings = settings, .placement = {scenario.plan.shape.layers, {}}};
  ranks::AttentionRank rank(*scenario.architecture, checkpoint, device, assignment, {solitude, solitude});
  for (RequestId id = 0; const Visit& visit : scenario.visits) {
    solitude.command = protocol::Submit{id++, visit.request};
    for (int steps = 0; rank.step(); ++steps) {
      if (steps == kMaxSteps) throw Error("a solo run is still busy after {} steps", steps);
    }
  }
  return solitude.replies;
}

}  // namespace cleave::simulation
