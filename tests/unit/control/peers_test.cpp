// What a peer says is checked before use, and costs nobody else anything.
#include <cmath>
#include <set>

#include <gtest/gtest.h>

#include "control/coordinator.hpp"
#include "protocol/message_checks.hpp"
#include "ranks/step_plan.hpp"

namespace cleave::control {
namespace {

using namespace protocol;

TEST(ControlMessages, KeepEveryBit) {
  const GenerationUpdate update{.tokens = {{5, -0.0F, {{6, -INFINITY}, {7, 0x1p-149F}}}},
                                .error = std::string("\0\xFF", 2)};
  const protocol::Report sent = protocol::Updates{{{std::int64_t{1} << 40, update}}, {3}, 4, true};
  const protocol::Updates received = std::get<protocol::Updates>(protocol::decode_report(encode(sent)));
  EXPECT_EQ(received.requests.at(0).second.tokens, update.tokens);
  EXPECT_EQ(encode(protocol::Report(received)), encode(sent));
}

TEST(ControlMessages, AreRefusedIfCutShortOrTooLong) {
  const std::string whole = encode(
      protocol::Command(protocol::Submit{1, {.prompt = {1, 2, 3}, .logprobs = 2, .grammar = "x"}, {0, {4}}}));
  for (std::size_t length = 0; length < whole.size(); ++length)
    EXPECT_THROW(protocol::decode_command(whole.substr(0, length)), Error) << length;
  EXPECT_THROW(protocol::decode_command(whole + '\0'), Error);
  EXPECT_THROW(protocol::decode_command(std::string(64, '\xFF')), Error);
}

TEST(ControlMessages, AreRefusedForAFieldOutOfRange) {
  for (const protocol::Command& command : std::vector<protocol::Command>{
           protocol::Assignment{.part = 1}, protocol::Assignment{.role = static_cast<protocol::Role>(2)},
           protocol::Assignment{.threads = -1},
           protocol::Assignment{.settings = {.numerics = {DType::mxfp4}}},
           protocol::Assignment{.settings = {.expert_replicas = 2}},
           protocol::Assignment{.settings = {.ffn_shares = {NAN}}},
           protocol::Assignment{.settings = {.ffn_machines = {1}}},
           protocol::Assignment{.settings = {.ffn_ranks = 1 << 16, .expert_replicas = 2024}},
           protocol::Connect{.window_bytes = 64}})
    EXPECT_THROW(protocol::decode_command(encode(command)), Error);
  for (const protocol::Report& report :
       std::vector<protocol::Report>{protocol::Endpoints{0}, protocol::Endpoints{1, "a\nb"},
                                     protocol::Loaded{.threads = 1, .cache = {.pages = -1}},
                                     protocol::Status{NAN}, protocol::Status{.activity = {.cache_use = 2}},
                                     protocol::Status{.spans = {{.start_microseconds = 1}}}})
    EXPECT_THROW(protocol::decode_report(encode(report)), Error);
  for (const protocol::HostMessage& message : std::vector<protocol::HostMessage>{
           protocol::Welcome{}, protocol::Offer{.ranks = -1}, protocol::Offer{.host = {.cores = 0}},
           protocol::Offer{.host = {.name = "\x1B[2J"}}})
    EXPECT_THROW(protocol::decode_host_message(encode(message)), Error);
}

TEST(ControlMessages, CannotTakeARankOutOfItsVocabularyOrItsContext) {
  const auto check = [](const GenerationRequest& request, const Progress& progress = {}) {
    protocol::check_request(request, progress, /*vocab_size=*/10, /*max_model_len=*/3);
  };
  EXPECT_NO_THROW(check({{9, 0}, 2}, {0, {9}}));
  for (const GenerationRequest& request :
       std::vector<GenerationRequest>{{},
                                      {{10}},
                                      {{1, 2, 3, 4}},
                                      {{1}, -1},
                                      {.prompt = {1}, .stop_tokens = {-1}},
                                      {.prompt = {1}, .sampling = {.logit_bias = {{10, 1}}}},
                                      {.prompt = {1}, .sampling = {NAN}},
                                      {.prompt = {1}, .logprobs = -1}})
    EXPECT_THROW(check(request), Error);
  for (const Progress& progress : std::vector<Progress>{{2}, {-1}, {0, {10}}, {0, {1, 1}}})
    EXPECT_THROW(check({{1, 2}, 5}, progress), Error);
}

TEST(StepPlan, CannotTakeAFollowerOutOfItsCache) {
  constexpr cache::CacheCapacity kCache{.pages = 4, .page_tokens = 2, .state_slots = 2};
  const std::vector<int> words =
      encode(ranks::StepPlan{{{{{1, 2, 3}, 1, 1, {.pages = {0, 3}, .state_slot = 1}}}}});
  EXPECT_EQ(encode(ranks::decode_step_plan(words, 4, kCache)), words);
  for (std::size_t word = 0; word < words.size(); ++word) {
    std::vector<int> damaged = words;
    damaged[word] = 4;
    EXPECT_THROW(ranks::decode_step_plan(damaged, 4, kCache), Error) << word;
  }
}

/// Two hosts, each of which has been told to start an FFN rank.
class TwoHosts : public testing::Test {
 protected:
  TwoHosts() {
    for (const HostId id : {1, 2}) {
      coordinator.admit(
          id, {protocol::Role::ffn, 1, {}, {.beacon = std::to_string(id), .free_memory_bytes = kGiB}}, "");
      coordinator.hear(id, protocol::ProbeResult{0});
    }
    coordinator.advance();
    coordinator.take_outgoing();
  }

  static planning::ClusterPlan make_plan() {
    planning::ClusterPlan plan;
    plan.role = planning::HostRole::attention;
    plan.settings.ffn_ranks = 2;
    plan.shape.max_positions = 100;
    plan.shape.layers = {{.experts = 2, .routes_per_token = 1}};
    plan.weights.of_expert = {{1, 1}};
    plan.weights.of_shard = {1};
    return plan;
  }

  std::vector<std::string> ffn_states() const {
    return {coordinator.ranks()[1].state, coordinator.ranks()[2].state};
  }

  planning::ClusterPlan plan = make_plan();
  Coordinator coordinator{plan, {.free_memory_bytes = kGiB}, "secret"};
};

TEST_F(TwoHosts, AHostThatSpeaksForAnotherLosesOnlyItsOwnPlace) {
  coordinator.hear(1, protocol::Relay{1, encode(protocol::Report(protocol::Ended{}))});
  EXPECT_EQ(ffn_states(), (std::vector<std::string>{"awaited", "joined"}));
}

TEST_F(TwoHosts, ARankThatTalksNonsenseIsRestartedAlone) {
  const std::vector<std::string> messages = {
      "", "nonsense", encode(protocol::Report(protocol::Updates{})),
      encode(protocol::Report(protocol::Loaded{.threads = 1})),
      encode(protocol::Report(protocol::Status{.experts = {{.layer = 1}}}))};
  for (const std::string& message : messages) {
    coordinator.hear(1, protocol::Relay{0, message});
    EXPECT_EQ(ffn_states(), (std::vector<std::string>{"failed", "joined"}));
    coordinator.hear(1, protocol::Relay{0, encode(protocol::Report(protocol::Ended{}))});
    coordinator.elapse(1);
    coordinator.advance();
    EXPECT_EQ(ffn_states(), (std::vector<std::string>{"joined", "joined"}));
  }
}

TEST_F(TwoHosts, ANewcomerTakesThePlaceOfAHostThatProvesToBeLost) {
  coordinator.elapse(1);
  coordinator.admit(3, {protocol::Role::ffn, 1, {}, {.beacon = "3", .free_memory_bytes = kGiB}}, "");
  for (int second = 0; second <= plan.rank_timeout_seconds; ++second) {
    coordinator.hear(1, protocol::Relay{0, encode(protocol::Report(protocol::Heartbeat{}))});
    coordinator.hear(1, protocol::Heartbeat{1'000'000});
    coordinator.advance();
    coordinator.elapse(1);
  }
  EXPECT_EQ(coordinator.membership().slots[1].host, 3);
  EXPECT_EQ(coordinator.ranks().size(), 3U);
}

TEST_F(TwoHosts, ANewcomerAddsAReplicaOnceTheOthersAreHeard) {
  coordinator.elapse(1);
  coordinator.admit(3, {protocol::Role::ffn, 1, {}, {.beacon = "3", .free_memory_bytes = kGiB}}, "");
  for (const HostId id : {1, 2}) {
    coordinator.hear(id, protocol::Heartbeat{999'999});  // from before the newcomer came
    coordinator.advance();
    EXPECT_FALSE(coordinator.membership().has_slots(3));
    coordinator.hear(id, protocol::Heartbeat{1'000'000});
    coordinator.advance();
  }
  EXPECT_TRUE(coordinator.membership().has_slots(3));
}

TEST_F(TwoHosts, ARankThatWillNotDieIsReplacedInTheEnd) {
  coordinator.hear(1, protocol::Relay{0, "nonsense"});
  for (int second = 0; second < 62; ++second) {
    for (const HostId id : {1, 2}) coordinator.hear(id, protocol::Heartbeat{});
    coordinator.advance();
    coordinator.elapse(1);
  }
  EXPECT_EQ(coordinator.membership().slots[0].starts, 2);
}

TEST_F(TwoHosts, EachLinkHasAKeyOfItsOwn) {
  for (const auto& [host, rank] : {std::pair(1, 0), {2, 1}, {kOwnHost, 2}}) {
    coordinator.hear(host, protocol::Relay{rank, encode(protocol::Report(protocol::Endpoints{1}))});
    coordinator.hear(host, protocol::Relay{rank, encode(protocol::Report(protocol::Loaded{
                                                     .threads = 1, .cache = {.max_model_len = 100}}))});
  }
  coordinator.advance();
  std::set<transport::LinkKey> keys;
  for (const auto& [host, message] : coordinator.take_outgoing()) {
    const auto* relay = message ? std::get_if<protocol::Relay>(&*message) : nullptr;
    const protocol::Command command =
        relay != nullptr ? protocol::decode_command(relay->message) : protocol::Poll{};
    if (const auto* order = std::get_if<protocol::Connect>(&command)) keys.insert(order->key);
  }
  EXPECT_EQ(keys.size(), 2U);
}

}  // namespace
}  // namespace cleave::control
