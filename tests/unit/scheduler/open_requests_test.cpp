#include "cluster/open_requests.hpp"

#include <gtest/gtest.h>

namespace cleave {
namespace {

int open(OpenRequests& requests, RequestId id, int prompt_tokens, int max_tokens,
         Engine::Listener listener = {}) {
  return requests.open(id, {std::vector<TokenId>(prompt_tokens), max_tokens}, std::move(listener));
}

GenerationUpdate update_of(int tokens, FinishReason finish = FinishReason::none) {
  return {.tokens = std::vector<ScoredToken>(tokens), .finish = finish};
}

TEST(OpenRequests, KeepsShortRequestsAwayFromTheReplicaWithALongOne) {
  OpenRequests requests(2);
  EXPECT_EQ(open(requests, 0, 4096, 16), 0);
  for (RequestId id = 1; id <= 8; ++id) EXPECT_EQ(open(requests, id, 64, 16), 1);
  EXPECT_EQ(requests.load(0).queued_tokens, 4096 + 16);
  EXPECT_EQ(requests.load(1).queued_tokens, 8 * (64 + 16));
}

TEST(OpenRequests, TakesIdleReplicasInTurn) {
  OpenRequests requests(3);
  for (RequestId id = 0; id < 6; ++id) {
    EXPECT_EQ(open(requests, id, 10, 10), id % 3);
    EXPECT_EQ(requests.close(id), id % 3);
  }
  EXPECT_EQ(requests.load(2).requests, 2);
}

TEST(OpenRequests, DoesNotLetAHugeReplyLimitHideALongPrompt) {
  OpenRequests requests(2);
  open(requests, 0, 4096, 16);
  open(requests, 1, 10, 1 << 20);
  EXPECT_EQ(open(requests, 2, 10, 16), 1);
}

TEST(OpenRequests, CountsAPromptUntilTheFirstTokenAndAReplyUntilItEnds) {
  OpenRequests requests(1);
  open(requests, 7, 100, 10);
  requests.advance(7, update_of(0));
  EXPECT_EQ(requests.load(0).queued_tokens, 110);
  requests.advance(7, update_of(3));
  EXPECT_EQ(requests.load(0).queued_tokens, 7);
  EXPECT_TRUE(requests.advance(7, update_of(1, FinishReason::stop)));
  EXPECT_EQ(requests.load(0).queued_tokens, 0);
  EXPECT_FALSE(requests.close(7).has_value());
}

TEST(OpenRequests, IgnoresTheLateUpdatesOfACancelledRequest) {
  OpenRequests requests(1);
  open(requests, 7, 100, 5000);
  requests.advance(7, update_of(1));
  EXPECT_EQ(requests.close(7), 0);
  EXPECT_FALSE(requests.advance(7, update_of(1)));
  EXPECT_EQ(requests.load(0).queued_tokens, 0);
}

TEST(OpenRequests, ReturnsEachRequestsOwnListenerAndAllOfThemAtTheEnd) {
  OpenRequests requests(2);
  std::vector<RequestId> heard;
  for (RequestId id = 0; id < 3; ++id) {
    open(requests, id, 10, 10, [&heard, id](const GenerationUpdate&) { heard.push_back(id); });
  }
  (*requests.advance(1, update_of(1, FinishReason::length)))({});
  for (const OpenRequests::Listener& listener : requests.close_all()) (*listener)({});
  EXPECT_EQ(heard, (std::vector<RequestId>{1, 0, 2}));
  EXPECT_EQ(requests.load(0).queued_tokens + requests.load(1).queued_tokens, 0);
}

}  // namespace
}  // namespace cleave
