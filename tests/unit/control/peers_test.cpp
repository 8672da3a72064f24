// What a peer says is checked before use, and costs nobody else anything.
#include <cmath>
#include <set>

#include <gtest/gtest.h>

#include "control/coordinator.hpp"
#include "protocol/message_checks.hpp"
#include "protocol/turn.hpp"

namespace cleave::control {
namespace {

using namespace protocol;

TEST(ControlMessages, KeepEveryBit) {
  const GenerationUpdate update{.tokens = {{5, -0.0F, {{6, -INFINITY}, {7, 0x1p-149F}}}},
                                .error = std::string("\0\xFF", 2)};
  const Report sent = Updates{{{std::int64_t{1} << 40, update}}, {3}, 4, true};
  const Updates received = std::get<Updates>(decode_report(encode(sent)));
  EXPECT_EQ(received.requests.at(0).second.tokens, update.tokens);
  EXPECT_EQ(encode(Report(received)), encode(sent));
}

TEST(ControlMessages, AreRefusedIfCutShortOrTooLong) {
  const std::string whole =
      encode(Command(Submit{1, {.prompt = {1, 2, 3}, .logprobs = 2, .grammar = "x"}, {0, {4}}}));
  for (std::size_t length = 0; length < whole.size(); ++length)
    EXPECT_THROW(decode_command(whole.substr(0, length)), Error) << length;
  EXPECT_THROW(decode_command(whole + '\0'), Error);
  EXPECT_THROW(decode_command(std::string(64, '\xFF')), Error);
}

const std::vector<placement::ExpertLayer> one_layer = {{.experts = 4, .routes_per_token = 2}};

Assignment ffn_assignment() {
  return {.role = Role::ffn,
          .settings = {.ffn_ranks = 2},
          .placement = {one_layer, {.ffn_ranks = 2, .shares = {3, 1}}}};
}

TEST(ControlMessages, CarryThePlacementAndNoOtherModels) {
  const Assignment sent = ffn_assignment();
  const Assignment received = std::get<Assignment>(decode_command(encode(Command(sent))));
  EXPECT_EQ(received.expert_config(), sent.expert_config());
  EXPECT_NO_THROW(received.placement.check_covers(one_layer));
  EXPECT_THROW(received.placement.check_covers({}), Error);
  EXPECT_THROW(received.placement.check_covers({{.experts = 5}}), Error);
  EXPECT_THROW(received.placement.check_covers({{.experts = 4, .shared_parameters = 1}}), Error);
  for (const placement::Placement::Layer& layer :
       std::vector<placement::Placement::Layer>{{1, {{}}}, {1, {{3}}}, {1, {{-1}}}, {2, {{0}}}})
    EXPECT_THROW(placement::Placement({.ffn_ranks = 2, .layers = {layer}}), Error);
}

TEST(ExpertConfig, ChangesWithWhatAnFfnRankLoadsAndWithNothingElse) {
  const auto is_kept = [](const std::function<void(Assignment&)>& change) {
    Assignment changed = ffn_assignment();
    change(changed);
    return changed.expert_config() == ffn_assignment().expert_config();
  };
  EXPECT_TRUE(is_kept([](Assignment& each) { each.settings.batch.tokens = 1; }));
  EXPECT_FALSE(is_kept([](Assignment& each) { each.settings.numerics.int8_wire = true; }));
  EXPECT_FALSE(is_kept([](Assignment& each) { each.settings.model.overrides = "{}"; }));
  EXPECT_FALSE(is_kept([](Assignment& each) { each.placement = {one_layer, {.ffn_ranks = 2}}; }));
  EXPECT_FALSE(is_kept([](Assignment& each) { each.device.instruction_set = "avx2"; }));
}

TEST(ControlMessages, AreRefusedForAFieldOutOfRange) {
  for (const auto damage : std::initializer_list<void (*)(Assignment&)>{
           [](Assignment& each) { each.shard = 1; }, [](Assignment& each) { each.partition = 2; },
           [](Assignment& each) { each.role = static_cast<Role>(2); },
           [](Assignment& each) { each.device.threads = -1; },
           [](Assignment& each) { each.settings.numerics.dtype = DType::int8; },
           [](Assignment& each) { each.settings.expert_copies = 3; },
           [](Assignment& each) {
             each.settings.ffn_ranks = 1 << 16;
             each.placement = {one_layer, {.ffn_ranks = 1 << 16}};
           },
           [](Assignment& each) { each.placement = {one_layer, {.ffn_ranks = 1}}; },
           [](Assignment& each) { each.settings.shard_shares = {1, 1}; },
           [](Assignment& each) { each.settings.shard_shares = {0}; },
           [](Assignment& each) { each.shards_beside = {{1}}; },
           [](Assignment& each) { each.shards_beside = {{0, 0}}; },
           [](Assignment& each) { each.shards_beside.resize(3); }}) {
    Assignment assignment = ffn_assignment();
    damage(assignment);
    EXPECT_THROW(decode_command(encode(Command(assignment))), Error);
  }
  EXPECT_THROW(decode_command(encode(Command(Connect{.window_bytes = 64}))), Error);
  for (const Report& report : std::vector<Report>{
           Endpoints{0}, Endpoints{1, "a\nb"}, Loaded{.threads = 1, .cache = {.pages = -1}}, Status{NAN},
           Status{.activity = {.cache_use = 2}}, Status{.spans = {{.start_microseconds = 1}}}})
    EXPECT_THROW(decode_report(encode(report)), Error);
  for (const HostMessage& message :
       std::vector<HostMessage>{Welcome{}, Offer{.ranks = -1}, Offer{.first_shard = -1},
                                Offer{.host = {.cores = 0}}, Offer{.host = {.name = "\x1B[2J"}}})
    EXPECT_THROW(decode_host_message(encode(message)), Error);
}

TEST(ControlMessages, CannotTakeARankOutOfItsVocabularyOrItsContext) {
  const auto check = [](const GenerationRequest& request, const Progress& progress = {}) {
    check_request(request, progress, /*vocab_size=*/10, /*max_model_len=*/3);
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
  using Chunk = StepPlan::Chunk;
  const Chunk sound{{1, 2, 3}, 1, 1, {.pages = {0, 3}, .state_slot = 1}};
  const std::string message = encode(Turn{{{{sound}}}});
  EXPECT_EQ(encode(decode_turn(message, 4, kCache)), message);
  for (const auto damage : std::initializer_list<void (*)(Chunk&)>{
           [](Chunk& each) { each.tokens.clear(); }, [](Chunk& each) { each.tokens[2] = 4; },
           [](Chunk& each) { each.first_position = 2; }, [](Chunk& each) { each.first_position = -1; },
           [](Chunk& each) { each.outputs = 4; }, [](Chunk& each) { each.blocks.pages[1] = 4; },
           [](Chunk& each) { each.blocks.state_slot = 2; },
           [](Chunk& each) { each.blocks.state_slot.reset(); },
           [](Chunk& each) { each.blocks.resumes_from = 2; },
           [](Chunk& each) { each.blocks.snapshots = {{2, 2, 0}}; },
           [](Chunk& each) { each.blocks.snapshots = {{2, 1, 2}}; }}) {
    Chunk chunk = sound;
    damage(chunk);
    EXPECT_THROW(decode_turn(encode(Turn{{{{chunk}}}}), 4, kCache), Error);
  }
  for (std::size_t length = 0; length < message.size(); ++length)
    EXPECT_THROW(decode_turn(message.substr(0, length), 4, kCache), Error) << length;
  EXPECT_THROW(decode_turn(encode(Turn{{{std::vector<Chunk>{}}}}), 4, kCache), Error);
}

/// Two hosts, each of which has been told to start an FFN rank.
class TwoHosts : public testing::Test {
 protected:
  TwoHosts() {
    for (const HostId id : {1, 2}) {
      coordinator.admit(
          id, {Role::ffn, 1, {}, {.probe_socket = std::to_string(id), .free_memory_bytes = kGiB}}, "");
      coordinator.handle(id, ProbeResult{0});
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
  coordinator.handle(1, Relay{1, encode(Report(Ended{}))});
  EXPECT_EQ(ffn_states(), (std::vector<std::string>{"awaited", "joined"}));
}

TEST_F(TwoHosts, ARankThatTalksNonsenseIsRestartedAlone) {
  const std::vector<std::string> messages = {"", "nonsense", encode(Report(Updates{})),
                                             encode(Report(Loaded{.threads = 1})),
                                             encode(Report(Status{.experts = {{.layer = 1}}}))};
  for (const std::string& message : messages) {
    coordinator.handle(1, Relay{0, message});
    EXPECT_EQ(ffn_states(), (std::vector<std::string>{"failed", "joined"}));
    coordinator.handle(1, Relay{0, encode(Report(Ended{}))});
    coordinator.elapse(1);
    coordinator.advance();
    EXPECT_EQ(ffn_states(), (std::vector<std::string>{"joined", "joined"}));
  }
}

TEST_F(TwoHosts, ANewcomerTakesThePlaceOfAHostThatProvesToBeLost) {
  coordinator.elapse(1);
  coordinator.admit(3, {Role::ffn, 1, {}, {.probe_socket = "3", .free_memory_bytes = kGiB}}, "");
  for (int second = 0; second <= plan.rank_timeout_seconds; ++second) {
    coordinator.handle(1, Relay{0, encode(Report(Heartbeat{}))});
    coordinator.handle(1, Heartbeat{1'000'000});
    coordinator.advance();
    coordinator.elapse(1);
  }
  EXPECT_EQ(coordinator.membership().slots()[1].host, 3);
  EXPECT_EQ(coordinator.ranks().size(), 3U);
}

TEST_F(TwoHosts, ANewcomerAddsARankOnceTheOthersAreHeard) {
  coordinator.elapse(1);
  coordinator.admit(3, {Role::ffn, 1, {}, {.probe_socket = "3", .free_memory_bytes = kGiB}}, "");
  for (const HostId id : {1, 2}) {
    coordinator.handle(id, Heartbeat{999'999});  // from before the newcomer came
    coordinator.advance();
    EXPECT_FALSE(coordinator.membership().has_slots(3));
    coordinator.handle(id, Heartbeat{1'000'000});
    coordinator.advance();
  }
  EXPECT_TRUE(coordinator.membership().has_slots(3));
}

TEST_F(TwoHosts, ARankThatWillNotDieIsReplacedInTheEnd) {
  coordinator.handle(1, Relay{0, "nonsense"});
  for (int second = 0; second < 62; ++second) {
    for (const HostId id : {1, 2}) coordinator.handle(id, Heartbeat{});
    coordinator.advance();
    coordinator.elapse(1);
  }
  EXPECT_EQ(coordinator.membership().slots()[0].starts, 2);
}

TEST_F(TwoHosts, EachLinkHasAKeyOfItsOwn) {
  for (const auto& [host, rank] : {std::pair(1, 0), {2, 1}, {kOwnHost, 2}}) {
    coordinator.handle(host, Relay{rank, encode(Report(Endpoints{1}))});
    coordinator.handle(host,
                       Relay{rank, encode(Report(Loaded{.threads = 1, .cache = {.max_model_len = 100}}))});
  }
  coordinator.advance();
  std::set<transport::LinkKey> keys;
  for (const auto& [host, message] : coordinator.take_outgoing()) {
    const auto* relay = message ? std::get_if<Relay>(&*message) : nullptr;
    const Command command = relay != nullptr ? decode_command(relay->message) : Poll{};
    if (const auto* order = std::get_if<Connect>(&command)) keys.insert(order->key);
  }
  EXPECT_EQ(keys.size(), 2U);
}

}  // namespace
}  // namespace cleave::control
