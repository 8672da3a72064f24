#include "scheduler/scheduler.hpp"

#include <array>
#include <numeric>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "tensor/page.hpp"

namespace cleave::scheduler {
namespace {

/// Each slice's sequence, first position and tokens.
using Step = std::vector<std::array<SequenceId, 3>>;

void add(Scheduler& scheduler, SequenceId id, int tokens) {
  scheduler.add(id, {.tokens = std::vector<TokenId>(tokens)}, 0);
}

Step start(Scheduler& scheduler, StepKind kind) {
  Step step;
  for (const auto& slice : scheduler.schedule(kind))
    step.push_back({slice.id, slice.first_position, slice.tokens});
  return step;
}

Step run(Scheduler& scheduler, StepKind kind) {
  Step step = start(scheduler, kind);
  scheduler.finish(kind);
  return step;
}

/// The most urgent that there is.
Step next_step(Scheduler& scheduler) {
  for (const StepKind kind : kStepKinds) {
    if (Step step = run(scheduler, kind); !step.empty()) return step;
  }
  return {};
}

TEST(Scheduler, CutsPromptsToTheTokenLimitAndDecodesWhileTheyAreInFlight) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 30);
  add(scheduler, 2, 200);
  add(scheduler, 3, 205);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 0, 30}, {2, 0, 70}}));
  scheduler.extend(1, 0);
  EXPECT_EQ(start(scheduler, StepKind::prefill), (Step{{2, 70, 100}}));
  for (const int position : {30, 31, 32}) {
    EXPECT_EQ(run(scheduler, StepKind::decode), (Step{{1, position, 1}}));
    scheduler.extend(1, 0);
  }
  EXPECT_TRUE(scheduler.is_in_flight(2));
  scheduler.finish(StepKind::prefill);
  EXPECT_EQ(run(scheduler, StepKind::prefill), (Step{{2, 170, 30}, {3, 0, 70}}));
  for (const SequenceId id : {1, 3}) scheduler.remove(id);
  EXPECT_EQ(next_step(scheduler), Step{});
}

TEST(Scheduler, KeepsTheLastTokenOfAPromptFromDecodeWhileTheRestIsInFlight) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 101);
  start(scheduler, StepKind::prefill);
  EXPECT_EQ(run(scheduler, StepKind::decode), Step{});
  scheduler.finish(StepKind::prefill);
  EXPECT_EQ(run(scheduler, StepKind::decode), (Step{{1, 100, 1}}));
}

TEST(Scheduler, LetsAShortPromptPassALongOneInFlightOrBetweenItsSteps) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 1000);
  start(scheduler, StepKind::prefill);
  add(scheduler, 2, 25);
  add(scheduler, 3, 26);
  EXPECT_EQ(run(scheduler, StepKind::short_prefill), (Step{{2, 0, 25}}));
  EXPECT_EQ(run(scheduler, StepKind::short_prefill), Step{}) << "more than a quarter of the step";
  scheduler.finish(StepKind::prefill);
  EXPECT_EQ(next_step(scheduler), (Step{{3, 0, 26}, {1, 100, 74}}));
  add(scheduler, 4, 5);
  EXPECT_EQ(run(scheduler, StepKind::short_prefill), (Step{{4, 0, 5}}));
}

TEST(Scheduler, LetsNoShortPromptPassOneThatIsAheadInLine) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 5000);
  start(scheduler, StepKind::prefill);
  add(scheduler, 2, 26);
  for (const SequenceId id : {3, 4}) {
    add(scheduler, id, 20);
    EXPECT_EQ(run(scheduler, StepKind::short_prefill), (Step{{id, 0, 20}}));
  }
  add(scheduler, 5, 25);
  EXPECT_EQ(run(scheduler, StepKind::short_prefill), Step{}) << "while that one waits";
  scheduler.finish(StepKind::prefill);
  EXPECT_EQ(start(scheduler, StepKind::prefill), (Step{{2, 0, 26}, {5, 0, 25}, {1, 100, 49}}));
  add(scheduler, 6, 20);
  EXPECT_EQ(run(scheduler, StepKind::short_prefill), Step{}) << "while that one is in flight";
}

TEST(Scheduler, BatchesManyShortPromptsInWholeSteps) {
  for (const int last_tokens : {10, 1000}) {
    Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
    for (const SequenceId id : {1, 2, 3}) add(scheduler, id, 10);
    add(scheduler, 4, last_tokens);
    EXPECT_EQ(run(scheduler, StepKind::short_prefill), Step{});
    EXPECT_EQ(run(scheduler, StepKind::prefill).size(), 4U);
  }
}

TEST(Scheduler, LetsNoFloodOfShortPromptsStarveALongOneOrAReply) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 300);
  add(scheduler, 2, 1);
  run(scheduler, StepKind::short_prefill);
  start(scheduler, StepKind::prefill);
  int passes = 0;
  for (SequenceId id = 3; id < 1000; ++id, ++passes) {
    scheduler.extend(2, 0);
    ASSERT_EQ(run(scheduler, StepKind::decode), (Step{{2, 1 + passes, 1}}));
    add(scheduler, id, 10);
    if (run(scheduler, StepKind::short_prefill).empty()) break;
    scheduler.remove(id);
  }
  EXPECT_EQ(passes, ceil_div(8 * (300 - 10) - 101, 11));
}

TEST(Scheduler, PutsAFewPromptTokensInADecodeStep) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  for (const SequenceId id : {1, 2}) add(scheduler, id, 4);
  next_step(scheduler);
  for (const SequenceId id : {1, 2}) scheduler.extend(id, 0);
  add(scheduler, 3, 6);
  EXPECT_EQ(run(scheduler, StepKind::prefill), Step{});
  EXPECT_EQ(run(scheduler, StepKind::decode), (Step{{1, 4, 1}, {2, 4, 1}, {3, 0, 6}}));
  for (const SequenceId id : {1, 2}) scheduler.extend(id, 0);
  add(scheduler, 4, 7);
  EXPECT_EQ(run(scheduler, StepKind::decode), (Step{{1, 5, 1}, {2, 5, 1}}));
}

TEST(Scheduler, KeepsADecodeStepSmallWhenAPromptIsNotCachedAfterAll) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, {.pages = 100, .reuses_prefixes = true});
  std::vector<TokenId> prompt(2 * kPageTokens + 1);
  std::iota(prompt.begin(), prompt.end(), 0);
  scheduler.add(1, {.tokens = prompt}, 0);
  next_step(scheduler);
  scheduler.extend(1, 0);
  scheduler.add(2, {.tokens = prompt}, 2 * kPageTokens);
  scheduler.invalidate_pages(1);
  EXPECT_EQ(run(scheduler, StepKind::decode), (Step{{2, 0, 3}, {1, std::ssize(prompt), 1}}));
}

TEST(Scheduler, SharesNoPageThatIsStillInFlight) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, {.pages = 100, .reuses_prefixes = true});
  add(scheduler, 1, 1000);
  start(scheduler, StepKind::prefill);
  scheduler.add(2, {.tokens = std::vector<TokenId>(kPageTokens + 1)}, kPageTokens);
  EXPECT_EQ(run(scheduler, StepKind::short_prefill), (Step{{2, 0, kPageTokens + 1}}));
}

TEST(Scheduler, PreemptsAPromptOnlyOnceItsStepHasEnded) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 5});
  add(scheduler, 1, kPageTokens);
  next_step(scheduler);
  add(scheduler, 2, 4 * kPageTokens);
  start(scheduler, StepKind::prefill);
  scheduler.extend(1, 0);
  EXPECT_EQ(run(scheduler, StepKind::decode), Step{});
  EXPECT_EQ(scheduler.preemptions(), 0U);
  scheduler.finish(StepKind::prefill);
  EXPECT_EQ(run(scheduler, StepKind::decode), (Step{{1, kPageTokens, 1}}));
  EXPECT_EQ(scheduler.preemptions(), 1U);
}

TEST(Scheduler, DecodesEvenIfMoreSequencesAreReadyThanAStepHolds) {
  Scheduler scheduler({.sequences = 8, .tokens = 1}, {.pages = 100});
  for (const SequenceId id : {1, 2}) {
    add(scheduler, id, 1);
    run(scheduler, StepKind::prefill);
    scheduler.extend(id, 0);
  }
  EXPECT_EQ(next_step(scheduler), (Step{{1, 1, 1}}));
}

TEST(Scheduler, AdmitsASequenceOverTheLimitOnlyWhenAnotherLeaves) {
  Scheduler scheduler({.sequences = 2, .tokens = 100}, {.pages = 100});
  for (const SequenceId id : {1, 2, 3}) add(scheduler, id, 4);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 0, 4}, {2, 0, 4}}));
  EXPECT_EQ(scheduler.cache().free_pages(), 98);
  scheduler.remove(1);
  scheduler.extend(2, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 4, 1}}));
  EXPECT_EQ(next_step(scheduler), (Step{{3, 0, 4}}));
}

TEST(Scheduler, KeepsAPromptAndThoseBehindItWaitingUntilAllOfItFits) {
  Scheduler scheduler({.sequences = 8, .tokens = 10'000}, {.pages = 41});
  add(scheduler, 1, 38 * kPageTokens);
  next_step(scheduler);
  add(scheduler, 2, 2 * kPageTokens + 1);
  scheduler.extend(1, 0);
  for (int token = 0; token < 8; ++token) {
    EXPECT_EQ(next_step(scheduler).size(), 1U);
    scheduler.extend(1, 0);
  }
  add(scheduler, 3, 2 * kPageTokens);
  EXPECT_EQ(next_step(scheduler).size(), 1U);
  scheduler.remove(1);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 0, 2 * kPageTokens + 1}, {3, 0, std::int64_t{2} * kPageTokens}}));
  EXPECT_EQ(scheduler.preemptions(), 0U);
}

TEST(Scheduler, PreemptsTheLastInLineAndComputesItAgain) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, {.pages = 3});
  for (const SequenceId id : {1, 2, 3}) add(scheduler, id, 60 + static_cast<int>(id));
  next_step(scheduler);
  for (int token = 0; token < 4; ++token) scheduler.extend(1, 0);
  for (const SequenceId id : {2, 3}) scheduler.extend(id, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 62, 1}}));
  EXPECT_EQ(next_step(scheduler), (Step{{1, 61, 4}}));
  EXPECT_EQ(scheduler.preemptions(), 1U);
  scheduler.remove(1);
  scheduler.extend(2, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 63, 1}}));
  EXPECT_EQ(next_step(scheduler), (Step{{3, 0, 64}}));
}

TEST(Scheduler, LetsTheLastInLineYieldWhenItIsTheOneThatGrows) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, {.pages = 2});
  add(scheduler, 1, 10);
  add(scheduler, 2, kPageTokens);
  next_step(scheduler);
  for (const SequenceId id : {1, 2}) scheduler.extend(id, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 10, 1}}));
  EXPECT_EQ(scheduler.cache().free_pages(), 1);
}

}  // namespace
}  // namespace cleave::scheduler
