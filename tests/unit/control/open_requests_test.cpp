#include "control/open_requests.hpp"

#include <numeric>

#include <gtest/gtest.h>

namespace cleave::control {
namespace {

constexpr int kVocabulary = 10'000;

/// Requests, and replicas that say what a test tells them to.
class Fixture {
 public:
  struct Placed {
    int replica = 0;
    protocol::Submit submit;
  };

  explicit Fixture(int replicas)
      : requests(replicas, kVocabulary, [this](int replica, const protocol::Command& command) {
          if (const auto* submit = std::get_if<protocol::Submit>(&command))
            placed[static_cast<RequestId>(submit->request.sampling.seed)] = {replica, *submit};
        }) {}

  /// Returns its replica. The prompt counts up from `first_token`.
  int open(RequestId id, int prompt_tokens, int max_tokens, TokenId first_token = 0,
           const std::string& cache_namespace = "") {
    GenerationRequest request{std::vector<TokenId>(prompt_tokens), max_tokens};
    std::iota(request.prompt.begin(), request.prompt.end(), first_token);
    request.sampling.seed = id;
    request.cache_namespace = cache_namespace;
    requests.open(id, request, [this, id](const GenerationUpdate& update) { heard[id].push_back(update); });
    assign_replicas();
    return placed.at(id).replica;
  }

  void assign_replicas() {
    requests.assign_replicas([](int) { return true; });
    for (const auto& [listener, update] : requests.take_deliveries()) (*listener)(update);
  }

  void advance(RequestId id, int tokens, FinishReason finish = FinishReason::none, TokenId token = 7) {
    const auto [replica, submit] = placed.at(id);
    const GenerationUpdate update{.tokens = std::vector(tokens, ScoredToken{token}), .finish = finish};
    requests.handle(replica, {{{submit.id, update}}, {submit.id}, submit.id, true});
    assign_replicas();
  }

  void kill_replica(int replica) {
    requests.blame_for_attention(replica, "attention rank 0");
    requests.lose_replica(replica);
    placed.clear();
    assign_replicas();
  }

  std::int64_t queued_tokens(int replica) const { return requests.router().load(replica).queued_tokens; }

  OpenRequests requests;
  std::map<RequestId, Placed> placed;
  std::map<RequestId, std::vector<GenerationUpdate>> heard;
};

TEST(OpenRequests, ReportsAPrefillsProgressOnceEvenIfItIsComputedAgain) {
  Fixture fixture(1);
  fixture.open(0, 1000, 4);
  const auto report = [&](int cached, int prefilled) {
    const RequestId ticket = fixture.placed.at(0).submit.id;
    fixture.requests.handle(
        0, {{{ticket, {.cached_tokens = cached, .prefilled_tokens = prefilled}}}, {}, ticket});
    fixture.assign_replicas();
  };
  for (const int tokens : {64, 500}) report(64, tokens);
  fixture.kill_replica(0);
  for (const int tokens : {0, 500, 700}) report(0, tokens);
  std::vector<std::pair<int, int>> heard;
  for (const GenerationUpdate& update : fixture.heard[0])
    heard.emplace_back(update.cached_tokens, update.prefilled_tokens.value_or(-1));
  EXPECT_EQ(heard, (std::vector<std::pair<int, int>>{{64, 64}, {64, 500}, {64, 700}}));
  EXPECT_THROW(report(0, 1000), Error);
}

TEST(OpenRequests, DoesNotClearAPrefillThatKillsFfnRanksBecauseDecodeStepsPassIt) {
  Fixture fixture(1);
  fixture.open(0, 1000, 4);
  std::vector<int> to_restart;
  for (int loss = 0; loss < Quarantine::kLossesUntilIsolation; ++loss) {
    fixture.requests.handle(0, {.ends_step = true, .is_mid_step = true});
    fixture.requests.blame_for_ffn(0, "FFN rank 0", to_restart);
  }
  EXPECT_EQ(to_restart, std::vector{0});
}

TEST(OpenRequests, DoesNotFailASuspectThatOnlyPassedACancelledPrefill) {
  for (const bool passes : {true, false}) {
    Fixture fixture(1);
    fixture.open(0, 10, 4);
    bool has_failed = false;
    for (int loss = 0; loss < 8 && !has_failed; ++loss) {
      const RequestId ticket = fixture.placed.at(0).submit.id;
      fixture.requests.handle(0, {.begun = {ticket}, .last_admitted = ticket, .is_mid_step = passes});
      std::vector<int> to_restart;
      has_failed = fixture.requests.blame_for_ffn(0, "FFN rank 0", to_restart);
      if (!to_restart.empty()) fixture.requests.lose_replica(0);
      fixture.assign_replicas();
    }
    EXPECT_EQ(has_failed, !passes);
  }
}

TEST(OpenRequests, KeepsShortRequestsAwayFromTheReplicaWithALongOne) {
  Fixture fixture(2);
  EXPECT_EQ(fixture.open(0, 4096, 16), 0);
  for (RequestId id = 1; id <= 8; ++id) EXPECT_EQ(fixture.open(id, 64, 16), 1);
  EXPECT_EQ(fixture.queued_tokens(0), 4096 + 16);
  EXPECT_EQ(fixture.queued_tokens(1), 8 * (64 + 16));
}

TEST(OpenRequests, TakesIdleReplicasInTurn) {
  Fixture fixture(3);
  for (RequestId id = 0; id < 6; ++id) {
    EXPECT_EQ(fixture.open(id, 10, 10), id % 3);
    fixture.requests.close(id);
  }
  EXPECT_EQ(fixture.requests.router().load(2).requests, 2);
}

TEST(OpenRequests, DoesNotLetAHugeReplyLimitHideALongPrompt) {
  Fixture fixture(2);
  fixture.open(0, 4096, 16);
  fixture.open(1, 10, 1 << 20);
  EXPECT_EQ(fixture.open(2, 10, 16), 1);
}

TEST(OpenRequests, PrefersTheReplicaWithThePrefixUntilItIsFarBusier) {
  Fixture fixture(2);
  fixture.requests.router().expect_caches(1000, 64);
  EXPECT_EQ(fixture.open(0, 640, 1, 0), 0);
  EXPECT_EQ(fixture.open(1, 640, 1, 1000), 1);
  for (const RequestId id : {0, 1}) fixture.advance(id, 1, FinishReason::length);
  for (RequestId id = 2; id < 6; ++id) EXPECT_EQ(fixture.open(id, 700, 1, 1000), 1);
  EXPECT_EQ(fixture.open(6, 700, 1, 1000), 0);
}

TEST(OpenRequests, AreNotSteeredByThePrefixesOfAnotherNamespace) {
  Fixture fixture(2);
  fixture.requests.router().expect_caches(1000, 64);
  EXPECT_EQ(fixture.open(0, 640, 100, 0, "ours"), 0);
  fixture.advance(0, 64, FinishReason::stop);
  EXPECT_EQ(fixture.open(1, 700, 1, 0, "ours"), 0);
  EXPECT_EQ(fixture.open(2, 700, 1, 0, "theirs"), 1);
  fixture.kill_replica(1);
  EXPECT_EQ(fixture.placed.at(2).submit.request.cache_namespace, "theirs");
}

TEST(OpenRequests, ForgetsThePrefixesOfAReplicaThatWasLost) {
  Fixture fixture(2);
  fixture.requests.router().expect_caches(1000, 64);
  fixture.open(0, 640, 1);
  fixture.advance(0, 1, FinishReason::length);
  fixture.kill_replica(0);
  EXPECT_EQ(fixture.open(1, 640, 1), 1);
}

TEST(OpenRequests, CountsAPromptUntilTheFirstTokenAndAReplyUntilItEnds) {
  Fixture fixture(1);
  fixture.open(7, 100, 10);
  fixture.advance(7, 0);
  EXPECT_EQ(fixture.queued_tokens(0), 110);
  fixture.advance(7, 3);
  EXPECT_EQ(fixture.queued_tokens(0), 7);
  fixture.advance(7, 1, FinishReason::stop);
  EXPECT_EQ(fixture.queued_tokens(0), 0);
  EXPECT_TRUE(fixture.requests.empty());
}

TEST(OpenRequests, IgnoresTheLateUpdatesOfARequestThatWasCancelledOrMoved) {
  Fixture fixture(1);
  fixture.open(1, 100, 5000);
  fixture.open(2, 100, 5000);
  const auto before = fixture.placed;
  fixture.requests.close(1);
  fixture.requests.requeue_all(0);
  fixture.assign_replicas();
  fixture.placed = before;
  for (const RequestId id : {1, 2}) fixture.advance(id, 1);
  EXPECT_TRUE(fixture.heard.empty());
}

TEST(OpenRequests, RefusesAnUpdateThatCannotBeTrue) {
  Fixture fixture(1);
  fixture.open(1, 10, 3);
  EXPECT_THROW(fixture.advance(1, 1, FinishReason::none, kVocabulary), Error);
  EXPECT_THROW(fixture.advance(1, 1, FinishReason::none, -1), Error);
  EXPECT_THROW(fixture.advance(1, 4, FinishReason::length), Error);
  EXPECT_THROW(fixture.advance(1, 3), Error);
  EXPECT_TRUE(fixture.heard.empty());
}

TEST(OpenRequests, GoesOnFromTheLastTokenForAsLongAsThereIsProgress) {
  Fixture fixture(1);
  fixture.open(1, 10, 1000);
  for (std::size_t losses = 1; losses <= 20; ++losses) {
    fixture.advance(1, 16);
    fixture.kill_replica(0);
    EXPECT_EQ(fixture.placed.at(1).submit.progress.reply, std::vector<TokenId>(16 * losses, 7));
  }
  EXPECT_EQ(fixture.requests.replays(), 20);
}

TEST(OpenRequests, TriesSuspectsOneByOneAndFailsOnlyTheOneThatKillsAlone) {
  Fixture fixture(1);
  for (const RequestId id : {1, 2, 3}) fixture.open(id, 10, 1000);
  for (int loss = 0; loss < 2; ++loss) fixture.kill_replica(0);
  EXPECT_EQ(fixture.placed.size(), 1U);
  fixture.advance(1, 16);
  // A token between deaths is no defence.
  for (int loss = 0; loss < 2; ++loss) {
    fixture.advance(2, 1);
    fixture.kill_replica(0);
  }
  EXPECT_EQ(fixture.heard.at(2).back().finish, FinishReason::error);
  EXPECT_FALSE(fixture.heard.at(2).back().is_unavailable);
  fixture.advance(3, 16);
  for (const RequestId id : {1, 3}) fixture.advance(id, 1, FinishReason::stop);
  EXPECT_TRUE(fixture.requests.empty());
}

TEST(OpenRequests, DoesNotSuspectARequestThatWasOnlyQueued) {
  Fixture fixture(1);
  for (const RequestId id : {1, 2}) fixture.open(id, 10, 1000);
  for (int loss = 0; loss < 6; ++loss) {
    fixture.advance(1, 16);
    fixture.requests.handle(0, {.last_admitted = fixture.placed.at(2).submit.id});
    fixture.kill_replica(0);
    EXPECT_EQ(fixture.placed.size(), 2U);
  }
}

TEST(OpenRequests, CountsAnOutageAgainstARequestFromItsArrivalOrItsLastToken) {
  Fixture fixture(1);
  for (const RequestId id : {1, 2}) fixture.open(id, 10, 1000);
  fixture.requests.record_outage(6);
  fixture.advance(2, 1);
  fixture.open(3, 10, 1000);
  fixture.requests.record_outage(6);
  fixture.requests.expire(10, [] { return "no holder"; });
  fixture.assign_replicas();
  EXPECT_EQ(fixture.heard.at(1).back().error, "no holder");
  EXPECT_TRUE(fixture.heard.at(1).back().is_unavailable);
  EXPECT_EQ(fixture.heard.at(2).back().finish, FinishReason::none);
  EXPECT_FALSE(fixture.heard.contains(3));
}

}  // namespace
}  // namespace cleave::control
