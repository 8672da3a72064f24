#include "speculation/lookup_drafter.hpp"

#include <numeric>

#include <gmock/gmock.h>

#include "speculation/request_drafters.hpp"

namespace cleave::speculation {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Tokens = std::vector<TokenId>;

Tokens counting(int first, int end) {
  Tokens tokens(end - first);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens joined(std::initializer_list<Tokens> parts) {
  Tokens tokens;
  for (const Tokens& part : parts) tokens.insert(tokens.end(), part.begin(), part.end());
  return tokens;
}

/// Shows it the reply a token at a time.
Draft draft_after(const Tokens& prompt, const Tokens& reply, const Tokens& prediction, int length = 3) {
  LookupDrafter drafter(static_cast<int>(prompt.size()), prediction);
  Tokens tokens = prompt;
  for (const TokenId token : reply) {
    tokens.push_back(token);
    drafter.observe(tokens);
  }
  return drafter.draft(tokens, length);
}

TEST(Prediction, IsFollowedToItsEnd) {
  EXPECT_THAT(draft_after({99}, {0}, counting(0, 9)).tokens, ElementsAre(1, 2, 3));
  EXPECT_THAT(draft_after({99}, counting(0, 7), counting(0, 9)).tokens, ElementsAre(7, 8));
  EXPECT_THAT(draft_after({99}, counting(0, 12), counting(0, 9)).tokens, IsEmpty());
}

TEST(Prediction, IsNotMatchedWithThePrompt) {
  EXPECT_THAT(draft_after({9}, {0}, {0, 1, 2, 9, 0, 5}).tokens, ElementsAre(1, 2, 9));
}

TEST(Prediction, IsSearchedOnlyNearItsPlace) {
  const Tokens file = counting(0, 100'000);
  EXPECT_THAT(draft_after({9}, {30'000}, file).tokens, ElementsAre(30'001, 30'002, 30'003));
  EXPECT_THAT(draft_after({9}, {40'000}, file).tokens, ElementsAre(1, 2, 3));
}

TEST(Prediction, FindsItsPlaceAgainAfterAnEdit) {
  const Tokens file = counting(0, 60);
  const Tokens start = counting(0, 20);
  EXPECT_THAT(draft_after({99}, joined({start, {77}}), file).tokens, ElementsAre(21, 22, 23));
  EXPECT_THAT(draft_after({99}, joined({start, counting(70, 95), {20}}), file).tokens,
              ElementsAre(21, 22, 23));
  EXPECT_THAT(draft_after({99}, joined({start, {40}}), file).tokens, ElementsAre(41, 42, 43));
  EXPECT_THAT(draft_after({99}, {70, 71, 72, 0}, file).tokens, ElementsAre(1, 2, 3));
}

TEST(Prediction, OfTwoLikePlacesTakesTheOneAfterTheEdit) {
  const Tokens before = joined({{50, 51, 60}, counting(0, 20)});
  const Tokens file = joined({before, {20, 21, 22, 50, 51, 61}});
  EXPECT_THAT(draft_after({99}, joined({before, {50, 51}}), file).tokens, ElementsAre(61));
}

TEST(Prediction, LosesItsChancesWhileItIsWrongAndWinsThemBack) {
  const Tokens file = counting(0, 200);
  const Tokens wrong = counting(300, 310);
  EXPECT_LT(draft_after({99}, wrong, file).chances.front(), 0.15);
  EXPECT_GT(draft_after({99}, joined({wrong, counting(0, 20)}), file).chances.back(), 0.85);
}

TEST(Ngrams, NeedAMatchOfTwoTokensAndPreferTheLongest) {
  const Tokens prompt = {1, 2, 3, 4, 9, 2, 3, 5, 6, 7};
  EXPECT_THAT(draft_after(prompt, {3}, {}).tokens, IsEmpty());
  EXPECT_THAT(draft_after(prompt, {1, 2}, {}).tokens, ElementsAre(3, 4, 9));
  EXPECT_THAT(draft_after(prompt, {9, 2, 3}, {}).tokens, ElementsAre(5, 6, 7));
}

TEST(Ngrams, GoRoundALoopThatIsShorterThanTheDraft) {
  EXPECT_THAT(draft_after({9}, {1, 2, 1, 2}, {}, 5).tokens, ElementsAre(1, 2, 1, 2, 1));
}

TEST(RequestDrafters, TakeTheMostPromisingDraft) {
  const Tokens prompt = counting(0, 40);
  const auto best_after = [&](const Tokens& reply, const Tokens& prediction,
                              SpeculationOptions options = {}) {
    RequestDrafters drafters(options, DrafterKind::mtp, static_cast<int>(prompt.size()), prediction);
    Tokens tokens = prompt;
    for (const TokenId token : reply) {
      tokens.push_back(token);
      drafters.best(tokens, 8);
    }
    drafters.model()->hold({90, 91});
    return drafters.best(tokens, 8).drafter;
  };
  EXPECT_EQ(best_after(counting(0, 20), {}), DrafterKind::ngram);
  EXPECT_EQ(best_after(counting(0, 20), {}, {.method = DrafterKind::mtp}), DrafterKind::mtp);
  EXPECT_EQ(best_after(counting(0, 20), prompt), DrafterKind::prediction);
  EXPECT_EQ(best_after(counting(50, 70), prompt), DrafterKind::mtp);
}

}  // namespace
}  // namespace cleave::speculation
