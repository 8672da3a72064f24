#include "scheduler/scheduler.hpp"

#include <array>
#include <map>
#include <random>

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

Step next_step(Scheduler& scheduler) {
  Step step;
  for (const auto& slice : scheduler.schedule())
    step.push_back({slice.id, slice.first_position, slice.tokens});
  return step;
}

TEST(Scheduler, CutsPromptsToTheTokenLimitAndDecodesBesideThem) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 30);
  add(scheduler, 2, 200);
  add(scheduler, 3, 205);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 0, 30}, {2, 0, 70}}));
  scheduler.extend(1, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 30, 1}, {2, 70, 99}}));
  scheduler.extend(1, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 31, 1}, {2, 169, 31}, {3, 0, 68}}));
  scheduler.remove(3);
  EXPECT_EQ(next_step(scheduler), Step{});
}

TEST(Scheduler, LetsAShortPromptPassALongOneThatHasBegun) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 1000);
  scheduler.schedule();
  add(scheduler, 2, 10);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 0, 10}, {1, 100, 90}}));
}

TEST(Scheduler, LetsNoFloodOfShortPromptsStarveALongOneOrAReply) {
  Scheduler scheduler({.sequences = 8, .tokens = 101}, {.pages = 100});
  add(scheduler, 1, 300);
  add(scheduler, 2, 1);
  int steps = 0;
  for (SequenceId id = 3; id < 100; ++id, ++steps) {
    add(scheduler, id, 100);
    const Step step = next_step(scheduler);
    ASSERT_EQ(step.front(), (std::array<SequenceId, 3>{2, steps, 1}));
    if (step.back()[0] == 1) break;
    scheduler.extend(2, 0);
    scheduler.remove(id);
  }
  EXPECT_EQ(steps, ceil_div(8 * (300 - 100), 101));
}

TEST(Scheduler, GivesAReplyItsTokenEvenIfItStandsBehindAPrompt) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, {.pages = 100});
  add(scheduler, 1, 400);
  for (int chunk = 0; chunk < 4; ++chunk) scheduler.schedule();
  scheduler.extend(1, 0);
  add(scheduler, 2, 200);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 0, 99}, {1, 400, 1}}));
}

TEST(Scheduler, AdmitsASequenceOverTheLimitOnlyWhenAnotherLeaves) {
  Scheduler scheduler({.sequences = 2, .tokens = 100}, {.pages = 100});
  for (const SequenceId id : {1, 2, 3}) add(scheduler, id, 4);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 0, 4}, {2, 0, 4}}));
  EXPECT_EQ(scheduler.cache().free_pages(), 98);
  scheduler.remove(1);
  scheduler.extend(2, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 4, 1}, {3, 0, 4}}));
}

TEST(Scheduler, KeepsAPromptAndThoseBehindItWaitingUntilAllOfItFits) {
  Scheduler scheduler({.sequences = 8, .tokens = 10'000}, {.pages = 41});
  add(scheduler, 1, 38 * kPageTokens);
  scheduler.schedule();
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
  scheduler.schedule();
  for (int token = 0; token < 4; ++token) scheduler.extend(1, 0);
  for (const SequenceId id : {2, 3}) scheduler.extend(id, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 61, 4}, {2, 62, 1}}));
  EXPECT_EQ(scheduler.preemptions(), 1U);
  scheduler.remove(1);
  scheduler.extend(2, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 63, 1}, {3, 0, 64}}));
}

TEST(Scheduler, LetsTheLastInLineYieldWhenItIsTheOneThatGrows) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, {.pages = 2});
  add(scheduler, 1, 10);
  add(scheduler, 2, kPageTokens);
  scheduler.schedule();
  for (const SequenceId id : {1, 2}) scheduler.extend(id, 0);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 10, 1}}));
  EXPECT_EQ(scheduler.cache().free_pages(), 1);
}

/// Random requests, many with like beginnings, on a small cache. Each place and each state slot holds a
/// digest of the namespace and all the tokens up to it, and all that a slice would read is checked.
class CacheAudit {
 public:
  explicit CacheAudit(int seed) : random_(seed) {}

  std::uint64_t preemptions() const { return scheduler_.preemptions(); }
  int resumptions() const { return resumptions_; }

  void run() {
    for (SequenceId id = 1; id <= 150 && !testing::Test::HasFailure(); ++id) {
      if (roll(4) == 1) add(id);
      if (roll(30) == 1 && !live_.empty()) remove(std::next(live_.begin(), roll(live_.size()) - 1)->first);
      step();
    }
    while (!live_.empty() && !testing::Test::HasFailure()) step();
    EXPECT_EQ(scheduler_.cache().free_pages(), capacity_.pages);
    EXPECT_EQ(scheduler_.cache().free_state_slots(), capacity_.state_slots);
  }

 private:
  struct Request {
    std::vector<std::uint64_t> digests;  // one for each token
    int tenant = 0;
    int final_tokens = 0;
    int next_output = 0;  // no slice may begin after this

    int tokens() const { return static_cast<int>(digests.size()); }
  };

  int roll(std::uint64_t max) { return 1 + static_cast<int>(random_() % max); }

  TokenId lengthen(Request& request) {
    const TokenId token = roll(40) == 1 ? 1 : 0;
    request.digests.push_back(
        random_bits(request.digests.empty() ? request.tenant : request.digests.back(), token));
    return token;
  }

  void add(SequenceId id) {
    const int room = capacity_.pages * capacity_.page_tokens;
    Request& request = live_[id];
    request.tenant = roll(4) / 4;
    std::vector<TokenId> prompt(roll(roll(room)));
    for (TokenId& token : prompt) token = lengthen(request);
    request.final_tokens = std::min(room, request.tokens() + roll(80) - 1);
    request.next_output = roll(8) == 1 ? 0 : request.tokens() - 1;
    scheduler_.add(id, {std::to_string(request.tenant), prompt}, request.next_output);
  }

  void remove(SequenceId id) {
    live_.erase(id);
    scheduler_.remove(id);
  }

  std::uint64_t& place_of(const Scheduler::ScheduledTokens& slice, int position) {
    const auto [page, offset] = std::div(position, capacity_.page_tokens);
    return places_.at(slice.blocks->pages.at(page) * capacity_.page_tokens + offset);
  }

  void step() {
    const std::vector<Scheduler::ScheduledTokens> slices = scheduler_.schedule();
    ASSERT_EQ(slices.empty(), live_.empty());
    if (slices.empty()) return;
    ASSERT_LE(std::ssize(slices), limits_.sequences);

    int tokens = 0;
    for (const Scheduler::ScheduledTokens& slice : slices) {
      const cache::SequenceBlocks& blocks = *slice.blocks;
      if (blocks.state_slot && blocks.resumes_from)
        state_slots_.at(*blocks.state_slot) = state_slots_.at(*blocks.resumes_from);
      resumptions_ += blocks.resumes_from ? 1 : 0;
      tokens += slice.tokens;
    }
    ASSERT_LE(tokens, limits_.tokens);
    for (const Scheduler::ScheduledTokens& slice : slices) ASSERT_NO_FATAL_FAILURE(write(slice));
    for (const Scheduler::ScheduledTokens& slice : slices) read(slice);
    for (const Scheduler::ScheduledTokens& slice : slices) sample(slice.id);
  }

  void write(const Scheduler::ScheduledTokens& slice) {
    Request& request = live_.at(slice.id);
    const int end = slice.first_position + slice.tokens;
    ASSERT_TRUE(slice.tokens > 0 && slice.first_position <= request.next_output && end <= request.tokens());
    request.next_output = std::max(request.next_output, end);
    for (int at = slice.first_position; at < end; ++at) place_of(slice, at) = request.digests[at];

    ASSERT_EQ(slice.blocks->state_slot.has_value(), capacity_.state_slots > 0);
    if (!slice.blocks->state_slot) return;
    std::uint64_t& state_slot = state_slots_.at(*slice.blocks->state_slot);
    ASSERT_TRUE(slice.first_position == 0 || state_slot == request.digests[slice.first_position - 1]);
    state_slot = request.digests[end - 1];
    for (const cache::StateSnapshot& snapshot : slice.blocks->snapshots) {
      ASSERT_TRUE(snapshot.position > slice.first_position && snapshot.position <= end);
      state_slots_.at(snapshot.to) = request.digests[snapshot.position - 1];
    }
  }

  void read(const Scheduler::ScheduledTokens& slice) {
    for (int at = 0; at < slice.first_position + slice.tokens; ++at) {
      ASSERT_EQ(place_of(slice, at), live_.at(slice.id).digests[at]);
    }
  }

  void sample(SequenceId id) {
    Request& request = live_.at(id);
    if (request.next_output < request.tokens()) return;
    if (roll(200) == 1) scheduler_.invalidate_pages(id);
    if (request.tokens() == request.final_tokens) return remove(id);
    scheduler_.extend(id, lengthen(request));
  }

  std::mt19937 random_;
  cache::CacheCapacity capacity_{roll(20), 16, roll(2) == 1 ? 0 : roll(8), roll(4) > 1};
  BatchLimits limits_{roll(8), roll(200)};
  Scheduler scheduler_{limits_, capacity_};
  std::vector<std::uint64_t> places_ =
      std::vector<std::uint64_t>(std::int64_t{capacity_.pages} * capacity_.page_tokens);
  std::vector<std::uint64_t> state_slots_ = std::vector<std::uint64_t>(capacity_.state_slots);
  std::map<SequenceId, Request> live_;
  int resumptions_ = 0;
};

TEST(Scheduler, FinishesEveryRequestOnItsOwnStateAndGetsAllOfTheCacheBack) {
  std::uint64_t preemptions = 0;
  int resumptions = 0;
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    CacheAudit audit(seed);
    audit.run();
    preemptions += audit.preemptions();
    resumptions += audit.resumptions();
  }
  EXPECT_GT(preemptions, 100U);
  EXPECT_GT(resumptions, 100);
}

}  // namespace
}  // namespace cleave::scheduler
