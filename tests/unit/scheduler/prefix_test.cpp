#include <numeric>

#include <gtest/gtest.h>

#include "scheduler/scheduler.hpp"

namespace cleave::scheduler {
namespace {

constexpr int kPage = 128;
using Tokens = std::vector<TokenId>;

/// `shared` tokens that all calls agree on, and then `own` that depend on `mark`.
Tokens prompt_of(int shared, int own = 0, TokenId mark = -1) {
  Tokens tokens(shared + own, mark);
  std::iota(tokens.begin(), tokens.begin() + shared, 0);
  return tokens;
}

std::vector<Scheduler::ScheduledTokens> run_a_step(Scheduler& scheduler) {
  for (const StepKind kind : kStepKinds) {
    std::vector<Scheduler::ScheduledTokens> step = scheduler.schedule(kind);
    scheduler.finish(kind);
    if (!step.empty()) return step;
  }
  return {};
}

class Prefixes : public testing::Test {
 protected:
  /// Serves a prompt whose reply counts on from it, and returns the tokens that did not have to run.
  static int serve(Scheduler& scheduler, const Tokens& prompt, int reply_tokens = 0,
                   std::string_view cache_namespace = "", int preamble_tokens = 0) {
    const int length = static_cast<int>(prompt.size());
    scheduler.add(1, {cache_namespace, prompt}, length - 1, preamble_tokens);
    const int skipped = run_a_step(scheduler).at(0).first_position;
    while (!run_a_step(scheduler).empty()) continue;
    for (int token = length; token < length + reply_tokens; ++token) {
      scheduler.extend(1, token);
      run_a_step(scheduler);
    }
    scheduler.remove(1);
    return skipped;
  }

  static constexpr BatchLimits kLimits{.sequences = 4, .tokens = 10000};
  Scheduler plain{kLimits, {.pages = 999, .page_tokens = kPage, .reuses_prefixes = true}};
  Scheduler stateful{kLimits,
                     {.pages = 999, .page_tokens = kPage, .state_slots = 999, .reuses_prefixes = true}};
};

TEST_F(Prefixes, AreReusedInWholePagesButNeverToTheLastToken) {
  EXPECT_EQ(serve(plain, prompt_of(3 * kPage)), 0);
  EXPECT_EQ(serve(plain, prompt_of(3 * kPage)), 2 * kPage);
  EXPECT_EQ(serve(plain, prompt_of(3 * kPage, 1)), 3 * kPage);
  EXPECT_EQ(serve(plain, prompt_of(kPage - 1, 30)), 0);
  EXPECT_EQ(serve(plain, prompt_of(kPage, 30)), kPage);
}

TEST_F(Prefixes, AreFoundOnlyInTheirOwnNamespace) {
  for (Scheduler* scheduler : {&plain, &stateful}) {
    for (const char* cache_namespace : {"", "a", "ab"})
      EXPECT_EQ(serve(*scheduler, prompt_of(300), 200, cache_namespace), 0);
    for (const char* cache_namespace : {"", "a", "ab"})
      EXPECT_EQ(serve(*scheduler, prompt_of(500, 20), 0, cache_namespace), 3 * kPage);
  }
}

TEST_F(Prefixes, ResumeRecurrentStateAtTheEndOfAPromptOrOfAReply) {
  EXPECT_EQ(serve(stateful, prompt_of(300), 400), 0);
  EXPECT_EQ(serve(stateful, prompt_of(300, 20)), 2 * kPage);
  EXPECT_EQ(serve(stateful, prompt_of(700, 20)), 5 * kPage);
  EXPECT_EQ(serve(stateful, prompt_of(4 * kPage, 20)), 2 * kPage) << "a reply keeps only its last snapshot";
}

TEST_F(Prefixes, ResumeRecurrentStateWhereTwoPromptsDiverge) {
  EXPECT_EQ(serve(stateful, prompt_of(kPage + 1, 500, -1)), 0);
  EXPECT_EQ(serve(stateful, prompt_of(kPage + 1, 500, -2)), 0);
  EXPECT_EQ(serve(stateful, prompt_of(kPage + 1, 500, -3)), kPage);
}

TEST_F(Prefixes, ResumeRecurrentStateAtTheEndOfThePreamble) {
  EXPECT_EQ(serve(stateful, prompt_of(700, 200, -1), 0, "", 700), 0);
  EXPECT_EQ(serve(stateful, prompt_of(700, 200, -2), 0, "", 700), 5 * kPage);
}

TEST_F(Prefixes, KeepThePreambleOfALongConversation) {
  Scheduler few{kLimits, {.pages = 999, .page_tokens = kPage, .state_slots = 6, .reuses_prefixes = true}};
  for (int turn = 1; turn < 20; ++turn) serve(few, prompt_of(700, 200 * turn), 0, "", 700);
  EXPECT_EQ(serve(few, prompt_of(700, 200, -2), 0, "", 700), 5 * kPage);
}

TEST_F(Prefixes, LoseAtMostAThirdOfWhatTheyShareAndNoMoreThanWhatFollows) {
  constexpr int kLength = 40000;
  for (const int step_tokens : {200, 2048, 65536}) {
    for (const int shared : {3000, 4095, 12287, 20000, 31000, 38000, 39900}) {
      Scheduler scheduler{{.sequences = 1, .tokens = step_tokens},
                          {.pages = 999, .page_tokens = kPage, .state_slots = 99, .reuses_prefixes = true}};
      serve(scheduler, prompt_of(kLength));
      const int lost = shared - serve(scheduler, prompt_of(shared, 50));
      EXPECT_LE(lost, std::max(1023, std::min(shared / 3, kLength - shared))) << shared << " " << step_tokens;
    }
  }
}

TEST_F(Prefixes, KeepTheirSnapshotsBesideALongPrompt) {
  Scheduler few{kLimits, {.pages = 999, .page_tokens = kPage, .state_slots = 10, .reuses_prefixes = true}};
  serve(few, prompt_of(0, 300));
  serve(few, prompt_of(100000));
  EXPECT_EQ(serve(few, prompt_of(0, 300)), 2 * kPage);
  EXPECT_EQ(serve(few, prompt_of(99000, 50)), 96 * 1024);
}

TEST_F(Prefixes, GetNoSnapshotsAtIntervalsFromAFewSlots) {
  Scheduler few{{.sequences = 1, .tokens = 2048},
                {.pages = 999, .page_tokens = kPage, .state_slots = 4, .reuses_prefixes = true}};
  serve(few, prompt_of(0, 300));
  serve(few, prompt_of(7000));
  EXPECT_EQ(serve(few, prompt_of(0, 300)), 2 * kPage);
}

TEST_F(Prefixes, AreRestoredOneAtATimeWhileOthersRun) {
  for (Scheduler* scheduler : {&plain, &stateful}) {
    for (const SequenceId id : {1, 2}) {
      scheduler->add(id, {.tokens = prompt_of(1000)}, 999);
      scheduler->set_restorable(id, 7 * kPage);
    }
    scheduler->add(3, {.tokens = prompt_of(0, 2000)}, 1999);
    EXPECT_EQ(run_a_step(*scheduler).at(0).id, 3);
    EXPECT_EQ(scheduler->running(), 2);
    scheduler->end_restore(1, 7, /*with_state=*/scheduler == &stateful);
    const auto step = run_a_step(*scheduler);
    ASSERT_EQ(step.size(), 2U) << "the second finds it in memory";
    for (const auto& slice : step) EXPECT_EQ(slice.first_position, 7 * kPage);
  }
}

TEST_F(Prefixes, AreNotRestoredForARequestThatHasLeft) {
  plain.add(1, {.tokens = prompt_of(1000)}, 999);
  plain.set_restorable(1, 7 * kPage);
  run_a_step(plain);
  EXPECT_TRUE(plain.restore());
  plain.remove(1);
  EXPECT_FALSE(plain.restore());
  EXPECT_EQ(serve(plain, prompt_of(1000)), 0);
}

TEST_F(Prefixes, ResumeACancelledPromptWhereItGotTo) {
  Scheduler chunked{{.sequences = 1, .tokens = 200},
                    {.pages = 9, .page_tokens = kPage, .state_slots = 9, .reuses_prefixes = true}};
  chunked.add(1, {.tokens = prompt_of(1000)}, 0);
  for (int step = 0; step < 3; ++step) run_a_step(chunked);
  chunked.remove(1);
  EXPECT_EQ(serve(chunked, prompt_of(1000)), 4 * kPage);
}

TEST_F(Prefixes, KeepABoundedNumberOfSnapshotsAndDropTheLeastRecentlyUsed) {
  const auto serve_nth = [&](TokenId n) { return serve(stateful, prompt_of(0, kPage + 1, n)); };
  for (int n = 0; n < cache::CacheCapacity::kMaxSnapshots; ++n) serve_nth(n);
  EXPECT_EQ(serve_nth(0), kPage);
  serve_nth(cache::CacheCapacity::kMaxSnapshots);
  EXPECT_EQ(serve_nth(0), kPage);
  EXPECT_EQ(serve_nth(1), 0);
}

TEST_F(Prefixes, AreComputedAgainAfterABadResult) {
  for (Scheduler* scheduler : {&plain, &stateful}) {
    serve(*scheduler, prompt_of(300));
    serve(*scheduler, prompt_of(0, 300));
    scheduler->add(2, {.tokens = prompt_of(600)}, 599);
    EXPECT_EQ(run_a_step(*scheduler).at(0).first_position, 2 * kPage);
    scheduler->invalidate_pages(2);
    scheduler->remove(2);
    EXPECT_EQ(serve(*scheduler, prompt_of(600)), 0);
    EXPECT_EQ(serve(*scheduler, prompt_of(600)), 4 * kPage);
    EXPECT_EQ(serve(*scheduler, prompt_of(0, 300)), 2 * kPage);
  }
}

TEST_F(Prefixes, GiveUpTheirLastPagesFirst) {
  Scheduler small{kLimits, {.pages = 6, .page_tokens = kPage, .reuses_prefixes = true}};
  serve(small, prompt_of(6 * kPage));
  serve(small, prompt_of(0, 2 * kPage));
  EXPECT_EQ(serve(small, prompt_of(6 * kPage)), 4 * kPage);
}

}  // namespace
}  // namespace cleave::scheduler
