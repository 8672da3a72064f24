#include <algorithm>
#include <map>
#include <numeric>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/byte_size.hpp"
#include "cpu/cpu_device.hpp"
#include "models/registry.hpp"
#include "ranks/attention_rank.hpp"
#include "text/grammar/graph.hpp"

// When each step runs on a colocated rank, whose clock ticks once for each call of `step`.
namespace cleave::simulation {
namespace {

constexpr int kLongTokens = 2000;
constexpr RequestId kLong = 1;
constexpr RequestId kOther = 2;

class Passing : public testing::Test, public ranks::FrontEnd, public ranks::Network {
 protected:
  std::optional<protocol::Command> receive() override { return std::exchange(command, std::nullopt); }
  void send(const protocol::Report& report) override {
    for (const auto& [id, update] : std::get<protocol::Updates>(report).requests) {
      if (id == kLong && update.prefilled_tokens) progress.push_back(*update.prefilled_tokens);
      has_failed |= update.finish == FinishReason::error;
      if (!update.tokens.empty()) token_times[id].push_back(now);
    }
  }
  void listen(const std::string& /*ucx_ip*/) override {}
  protocol::Endpoints endpoints() const override { return {}; }
  std::shared_ptr<transport::Channel> open(const protocol::Connect& /*order*/) override { return nullptr; }

  void submit(RequestId id, int prompt_tokens, int max_tokens, bool scores = false) {
    GenerationRequest request{std::vector<TokenId>(prompt_tokens, 1), max_tokens};
    if (scores) request.logprobs = 0;
    request.score_prompt = scores;
    token_times.erase(id);
    command = protocol::Submit{id, request};
    tick();
  }

  bool tick() {
    ++now;
    return rank.step();
  }

  /// Returns the time that this took.
  int await_tokens(RequestId id, std::size_t count) {
    const int start = now;
    while (token_times[id].size() < count && tick()) continue;
    EXPECT_EQ(token_times[id].size(), count);
    return now - start;
  }

  int longest_gap(RequestId id) {
    std::vector<int> gaps(token_times[id].size());
    std::adjacent_difference(token_times[id].begin(), token_times[id].end(), gaps.begin());
    return *std::max_element(gaps.begin() + 1, gaps.end());
  }

  const checkpoint::Config config{Json::parse(R"({
    "model_type": "qwen3_moe", "torch_dtype": "bfloat16", "vocab_size": 97, "hidden_size": 32,
    "num_hidden_layers": 4, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16,
    "moe_intermediate_size": 16, "num_experts": 8, "num_experts_per_tok": 2
  })"),
                                  "a test"};
  const decltype(models::read_architecture(config)) architecture = models::read_architecture(config);
  const std::unique_ptr<checkpoint::Checkpoint> checkpoint = checkpoint::make_dummy_checkpoint(config);
  const std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), 1);
  int now = 0;
  ranks::AttentionRank rank{*architecture,
                            *checkpoint,
                            *device,
                            {.settings = {.ffn_ranks = 0,
                                          .kv_cache_bytes = 16 * kMiB,
                                          .prefix_caching = false,
                                          .token_bytes = std::vector<std::string>(97, "b")},
                             .placement = {architecture->shape().layers, {}}},
                            {*this, *this, [this] { return now; }}};
  std::optional<protocol::Command> command;
  std::map<RequestId, std::vector<int>> token_times;
  std::vector<int> progress;
  bool has_failed = false;
};

TEST_F(Passing, AStreamKeepsItsPaceAndAQuarterOfTheTimeThroughAPromptThatIsScored) {
  submit(kOther, 2, 1000);
  await_tokens(kOther, 10);
  const int gap_alone = longest_gap(kOther);
  submit(kLong, kLongTokens, 1, /*scores=*/true);
  const int prompt_time = await_tokens(kLong, 1);
  EXPECT_LE(longest_gap(kOther), 4 * gap_alone + 1);
  const int step_time = gap_alone - 1;  // from its first tick to its last
  EXPECT_NEAR(static_cast<double>(token_times[kOther].size() - 10) * step_time, prompt_time / 4.0, gap_alone);
}

TEST_F(Passing, AShortRequestIsAsQuickAsAlone) {
  submit(kOther, 8, 3);
  const int alone = await_tokens(kOther, 3);
  submit(kLong, kLongTokens, 1);
  while (progress.size() < 3) tick();
  submit(kOther, 8, 3);
  EXPECT_EQ(await_tokens(kOther, 3), alone);
  EXPECT_TRUE(token_times[kLong].empty());
}

TEST_F(Passing, AStreamGoesOnWhileAnotherRequestWaitsForItsMask) {
  grammar::Graph graph;
  const grammar::NodeId tree = graph.declare();  // so ambiguous that each mask is slower than the last
  graph.define(tree, graph.text("b", graph.fork(graph.call(tree, tree), grammar::kDone)));
  submit(kOther, 2, 5000);
  command = protocol::Submit{
      kLong, {.prompt = {1}, .max_tokens = 5000, .grammar = grammar::Program::encode(graph.nodes(), tree)}};
  while (!has_failed && tick()) continue;
  EXPECT_TRUE(has_failed);
  EXPECT_GT(token_times[kLong].size(), 100U);
  EXPECT_GT(longest_gap(kLong), longest_gap(kOther));
}

TEST_F(Passing, APromptReportsItsProgressAtEachLayer) {
  submit(kLong, kLongTokens, 1);
  await_tokens(kLong, 1);
  EXPECT_EQ(progress, (std::vector{0, 500, 1000, 1500}));
}

TEST_F(Passing, ACancelledPromptHoldsUpNobodyAndGivesItsPagesBack) {
  submit(kLong, 2 * kLongTokens, 1);
  command = protocol::Cancel{kLong};
  tick();
  submit(kOther, 8, 1);
  await_tokens(kOther, 1);
  EXPECT_TRUE(rank.is_mid_step());
  while (tick()) continue;
  EXPECT_LE(progress.back(), 2048);
  EXPECT_EQ(rank.cache().free_pages(), rank.cache_size().pages);
}

}  // namespace
}  // namespace cleave::simulation
