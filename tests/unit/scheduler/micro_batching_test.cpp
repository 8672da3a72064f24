#include "scheduler/micro_batching.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <tuple>

#include <gtest/gtest.h>

namespace cleave::scheduler {
namespace {

using Slices = std::vector<Scheduler::ScheduledTokens>;
using Sizes = std::vector<std::vector<int>>;

Slices step_of(const std::vector<int>& requests) {
  Slices step;
  for (int id = 0; id < std::ssize(requests); ++id) step.push_back({id, 7 * id, requests[id]});
  return step;
}

/// The tokens of each slice of each micro-batch.
Sizes split(const std::vector<int>& requests, int ubatches, MicroBatchSplit how) {
  Sizes sizes;
  for (const Slices& ubatch : split_step(step_of(requests), ubatches, how)) {
    sizes.emplace_back();
    for (const Scheduler::ScheduledTokens& slice : ubatch) sizes.back().push_back(slice.tokens);
  }
  return sizes;
}

int sum(std::span<const int> values) { return std::accumulate(values.begin(), values.end(), 0); }

std::vector<int> random_requests(std::mt19937& random) {
  std::vector<int> requests(1 + random() % 9);
  const auto longest = 1 + random() % 12;
  for (int& tokens : requests) tokens = 1 + random() % longest;
  return requests;
}

TEST(SplitStep, CutsInsideARequestAndKeepsItsPositionsAndPages) {
  const cache::SequenceBlocks blocks;
  const auto ubatches = split_step(Slices{{4, 10, 105, &blocks}}, 2, MicroBatchSplit::token);
  ASSERT_EQ(ubatches.size(), 2U);
  const auto fields = [](const Scheduler::ScheduledTokens& slice) {
    return std::tuple(slice.id, slice.first_position, slice.tokens, slice.blocks);
  };
  EXPECT_TRUE(fields(ubatches[0].at(0)) == fields({4, 10, 53, &blocks}));
  EXPECT_TRUE(fields(ubatches[1].at(0)) == fields({4, 63, 52, &blocks}));
}

TEST(SplitStep, CutsAtTheRequestNearestTheMiddle) {
  EXPECT_EQ(split({100, 3, 2}, 2, MicroBatchSplit::request), (Sizes{{100}, {3, 2}}));
  EXPECT_EQ(split({2, 3, 100}, 2, MicroBatchSplit::request), (Sizes{{2, 3}, {100}}));
  EXPECT_EQ(split({1, 1, 1, 100}, 3, MicroBatchSplit::request), (Sizes{{1, 1}, {1}, {100}}));
}

TEST(SplitStep, BreaksATieByTheNumberOfRequestsAndThenTakesTheEarlier) {
  EXPECT_EQ(split({4, 2, 2, 2}, 2, MicroBatchSplit::request), (Sizes{{4, 2}, {2, 2}}));
  EXPECT_EQ(split({2, 2, 2, 4}, 2, MicroBatchSplit::request), (Sizes{{2, 2}, {2, 4}}));
  EXPECT_EQ(split({4, 2, 4}, 2, MicroBatchSplit::request), (Sizes{{4}, {2, 4}}));
}

TEST(SplitStep, FollowsTheRequestRuleOfAfdPluginForTwoMicroBatches) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<int> requests = random_requests(random);
    const auto count = static_cast<int>(requests.size());
    std::tuple best(sum(requests), count, count);
    for (int cut = 1; cut < count; ++cut) {
      const int before = sum(std::span(requests).first(cut));
      best = std::min(best, {std::abs(2 * before - sum(requests)), std::abs(2 * cut - count), cut});
    }
    ASSERT_EQ(std::ssize(split(requests, 2, MicroBatchSplit::request)[0]), std::get<2>(best)) << trial;
  }
}

TEST(SplitStep, MakesFewerMicroBatchesOfAStepThatIsTooSmall) {
  EXPECT_EQ(split({1}, 2, MicroBatchSplit::token), (Sizes{{1}}));
  EXPECT_EQ(split({2, 1}, 8, MicroBatchSplit::token), (Sizes{{1}, {1}, {1}}));
  EXPECT_EQ(split({105}, 2, MicroBatchSplit::request), (Sizes{{105}}));
  EXPECT_EQ(split({105, 1}, 8, MicroBatchSplit::request), (Sizes{{105}, {1}}));
}

using TokenPlaces = std::vector<std::pair<SequenceId, int>>;

TokenPlaces tokens_of(const std::vector<Slices>& ubatches) {
  TokenPlaces tokens;
  for (const Slices& ubatch : ubatches) {
    for (const Scheduler::ScheduledTokens& slice : ubatch) {
      for (int i = 0; i < slice.tokens; ++i) tokens.emplace_back(slice.id, slice.first_position + i);
    }
  }
  return tokens;
}

TEST(SplitStep, KeepsEveryTokenInOrderForAnyNumberOfMicroBatches) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    SCOPED_TRACE(trial);
    const std::vector<int> requests = random_requests(random);
    const Slices step = step_of(requests);
    const int wanted = 1 + trial % 12;

    const auto by_token = split_step(step, wanted, MicroBatchSplit::token);
    ASSERT_EQ(tokens_of(by_token), tokens_of({step}));
    ASSERT_EQ(std::ssize(by_token), std::min(wanted, sum(requests)));
    for (const Slices& ubatch : by_token) {
      ASSERT_LT(std::abs(std::ssize(tokens_of({ubatch})) * std::ssize(by_token) - sum(requests)),
                std::ssize(by_token));
    }

    const auto by_request = split_step(step, wanted, MicroBatchSplit::request);
    ASSERT_EQ(tokens_of(by_request), tokens_of({step}));
    ASSERT_EQ(by_request.size(), std::min<std::size_t>(wanted, step.size()));
    for (const Slices& ubatch : by_request) {
      ASSERT_FALSE(ubatch.empty());
      for (const Scheduler::ScheduledTokens& slice : ubatch) ASSERT_EQ(slice.tokens, requests[slice.id]);
    }
  }
}

// Qwen3-30B-A3B's proportions.
constexpr placement::ExpertLayer kLayer{.experts = 128, .routes_per_token = 8, .expert_parameters = 4.7e6};
constexpr double kAttentionParameters = 19e6;

int ubatch_count(int tokens, double ffn_cores_per_core, placement::ExpertLayer layer = kLayer) {
  const std::vector layers(48, layer);
  return choose_ubatch_count(tokens, {layers, kAttentionParameters, ffn_cores_per_core});
}

TEST(ChooseMicroBatchCount, CutsALongPrefillInTwo) {
  EXPECT_EQ(ubatch_count(2048, 1), 2);
  EXPECT_EQ(ubatch_count(8192, 2), 2);
}

TEST(ChooseMicroBatchCount, LeavesAStepWholeWhenEachMicroBatchWouldReadEveryExpertAgain) {
  EXPECT_EQ(ubatch_count(128, 1), 1);
}

TEST(ChooseMicroBatchCount, LeavesAStepWholeWhenNothingCanOverlap) {
  placement::ExpertLayer local = kLayer;
  local.stays_on_attention = true;
  EXPECT_EQ(ubatch_count(2048, 1, local), 1);
  EXPECT_EQ(ubatch_count(2048, 0), 1);
  EXPECT_EQ(ubatch_count(1, 1), 1);
}

}  // namespace
}  // namespace cleave::scheduler
