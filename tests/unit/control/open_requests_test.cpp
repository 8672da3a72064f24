#include "control/open_requests.hpp"

#include <numeric>

#include <gtest/gtest.h>

namespace cleave::control {
namespace {

constexpr int kVocabulary = 10'000;

/// Requests, and replicas that say what a test tells them to.
class Desk {
 public:
  struct Placed {
    int replica = 0;
    protocol::Submit submit;
  };

  explicit Desk(int replicas)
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
    place();
    return placed.at(id).replica;
  }

  void place() {
    requests.place([](int) { return true; });
    for (const auto& [listener, update] : requests.take_deliveries()) (*listener)(update);
  }

  void advance(RequestId id, int tokens, FinishReason finish = FinishReason::none, TokenId token = 7) {
    const auto [replica, submit] = placed.at(id);
    const GenerationUpdate update{.tokens = std::vector(tokens, ScoredToken{token}), .finish = finish};
    requests.handle(replica, {{{submit.id, update}}, {submit.id}, submit.id, true});
    place();
  }

  void kill_replica(int replica) {
    requests.blame_for_attention(replica, "attention rank 0");
    requests.lose_replica(replica);
    placed.clear();
    place();
  }

  std::int64_t queued_tokens(int replica) const { return requests.router().load(replica).queued_tokens; }

  OpenRequests requests;
  std::map<RequestId, Placed> placed;
  std::map<RequestId, std::vector<GenerationUpdate>> heard;
};

TEST(OpenRequests, KeepsShortRequestsAwayFromTheReplicaWithALongOne) {
  Desk desk(2);
  EXPECT_EQ(desk.open(0, 4096, 16), 0);
  for (RequestId id = 1; id <= 8; ++id) EXPECT_EQ(desk.open(id, 64, 16), 1);
  EXPECT_EQ(desk.queued_tokens(0), 4096 + 16);
  EXPECT_EQ(desk.queued_tokens(1), 8 * (64 + 16));
}

TEST(OpenRequests, TakesIdleReplicasInTurn) {
  Desk desk(3);
  for (RequestId id = 0; id < 6; ++id) {
    EXPECT_EQ(desk.open(id, 10, 10), id % 3);
    desk.requests.close(id);
  }
  EXPECT_EQ(desk.requests.router().load(2).requests, 2);
}

TEST(OpenRequests, DoesNotLetAHugeReplyLimitHideALongPrompt) {
  Desk desk(2);
  desk.open(0, 4096, 16);
  desk.open(1, 10, 1 << 20);
  EXPECT_EQ(desk.open(2, 10, 16), 1);
}

TEST(OpenRequests, PrefersTheReplicaWithThePrefixUntilItIsFarBusier) {
  Desk desk(2);
  desk.requests.router().expect_caches(1000, 64);
  EXPECT_EQ(desk.open(0, 640, 1, 0), 0);
  EXPECT_EQ(desk.open(1, 640, 1, 1000), 1);
  for (const RequestId id : {0, 1}) desk.advance(id, 1, FinishReason::length);
  for (RequestId id = 2; id < 6; ++id) EXPECT_EQ(desk.open(id, 700, 1, 1000), 1);
  EXPECT_EQ(desk.open(6, 700, 1, 1000), 0);
}

TEST(OpenRequests, AreNotSteeredByThePrefixesOfAnotherNamespace) {
  Desk desk(2);
  desk.requests.router().expect_caches(1000, 64);
  EXPECT_EQ(desk.open(0, 640, 100, 0, "ours"), 0);
  desk.advance(0, 64, FinishReason::stop);
  EXPECT_EQ(desk.open(1, 700, 1, 0, "ours"), 0);
  EXPECT_EQ(desk.open(2, 700, 1, 0, "theirs"), 1);
  desk.kill_replica(1);
  EXPECT_EQ(desk.placed.at(2).submit.request.cache_namespace, "theirs");
}

TEST(OpenRequests, ForgetsThePrefixesOfAReplicaThatWasLost) {
  Desk desk(2);
  desk.requests.router().expect_caches(1000, 64);
  desk.open(0, 640, 1);
  desk.advance(0, 1, FinishReason::length);
  desk.kill_replica(0);
  EXPECT_EQ(desk.open(1, 640, 1), 1);
}

TEST(OpenRequests, CountsAPromptUntilTheFirstTokenAndAReplyUntilItEnds) {
  Desk desk(1);
  desk.open(7, 100, 10);
  desk.advance(7, 0);
  EXPECT_EQ(desk.queued_tokens(0), 110);
  desk.advance(7, 3);
  EXPECT_EQ(desk.queued_tokens(0), 7);
  desk.advance(7, 1, FinishReason::stop);
  EXPECT_EQ(desk.queued_tokens(0), 0);
  EXPECT_TRUE(desk.requests.empty());
}

TEST(OpenRequests, IgnoresTheLateUpdatesOfARequestThatWasCancelledOrMoved) {
  Desk desk(1);
  desk.open(1, 100, 5000);
  desk.open(2, 100, 5000);
  const auto before = desk.placed;
  desk.requests.close(1);
  desk.requests.requeue_all(0);
  desk.place();
  desk.placed = before;
  for (const RequestId id : {1, 2}) desk.advance(id, 1);
  EXPECT_TRUE(desk.heard.empty());
}

TEST(OpenRequests, RefusesAnUpdateThatCannotBeTrue) {
  Desk desk(1);
  desk.open(1, 10, 3);
  EXPECT_THROW(desk.advance(1, 1, FinishReason::none, kVocabulary), Error);
  EXPECT_THROW(desk.advance(1, 1, FinishReason::none, -1), Error);
  EXPECT_THROW(desk.advance(1, 4, FinishReason::length), Error);
  EXPECT_THROW(desk.advance(1, 3), Error);
  EXPECT_TRUE(desk.heard.empty());
}

TEST(OpenRequests, GoesOnFromTheLastTokenForAsLongAsThereIsProgress) {
  Desk desk(1);
  desk.open(1, 10, 1000);
  for (std::size_t losses = 1; losses <= 20; ++losses) {
    desk.advance(1, 16);
    desk.kill_replica(0);
    EXPECT_EQ(desk.placed.at(1).submit.progress.reply, std::vector<TokenId>(16 * losses, 7));
  }
  EXPECT_EQ(desk.requests.replays(), 20);
}

TEST(OpenRequests, TriesSuspectsOneByOneAndFailsOnlyTheOneThatKillsAlone) {
  Desk desk(1);
  for (const RequestId id : {1, 2, 3}) desk.open(id, 10, 1000);
  for (int loss = 0; loss < 2; ++loss) desk.kill_replica(0);
  EXPECT_EQ(desk.placed.size(), 1U);
  desk.advance(1, 16);
  // A token between deaths is no defence.
  for (int loss = 0; loss < 2; ++loss) {
    desk.advance(2, 1);
    desk.kill_replica(0);
  }
  EXPECT_EQ(desk.heard.at(2).back().finish, FinishReason::error);
  EXPECT_FALSE(desk.heard.at(2).back().is_unavailable);
  desk.advance(3, 16);
  for (const RequestId id : {1, 3}) desk.advance(id, 1, FinishReason::stop);
  EXPECT_TRUE(desk.requests.empty());
}

TEST(OpenRequests, DoesNotSuspectARequestThatWasOnlyQueued) {
  Desk desk(1);
  for (const RequestId id : {1, 2}) desk.open(id, 10, 1000);
  for (int loss = 0; loss < 6; ++loss) {
    desk.advance(1, 16);
    desk.requests.handle(0, {.last_admitted = desk.placed.at(2).submit.id});
    desk.kill_replica(0);
    EXPECT_EQ(desk.placed.size(), 2U);
  }
}

TEST(OpenRequests, CountsAnOutageAgainstARequestFromItsArrivalOrItsLastToken) {
  Desk desk(1);
  for (const RequestId id : {1, 2}) desk.open(id, 10, 1000);
  desk.requests.record_outage(6);
  desk.advance(2, 1);
  desk.open(3, 10, 1000);
  desk.requests.record_outage(6);
  desk.requests.expire(10, [] { return "no holder"; });
  desk.place();
  EXPECT_EQ(desk.heard.at(1).back().error, "no holder");
  EXPECT_TRUE(desk.heard.at(1).back().is_unavailable);
  EXPECT_EQ(desk.heard.at(2).back().finish, FinishReason::none);
  EXPECT_FALSE(desk.heard.contains(3));
}

}  // namespace
}  // namespace cleave::control
