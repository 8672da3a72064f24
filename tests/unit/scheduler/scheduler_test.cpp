#include "scheduler/scheduler.hpp"

#include <array>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "tensor/page.hpp"

namespace cleave {
namespace {

/// Each slice's sequence, first position and tokens.
using Step = std::vector<std::array<SequenceId, 3>>;

Step next_step(Scheduler& scheduler) {
  Step step;
  for (const auto& slice : scheduler.schedule())
    step.push_back({slice.id, slice.first_position, slice.tokens});
  return step;
}

TEST(Scheduler, CutsPromptsToTheTokenLimitAndDecodesBesideThem) {
  Scheduler scheduler({.sequences = 8, .tokens = 100}, 100);
  scheduler.add(1, 30);
  scheduler.add(2, 200);
  scheduler.add(3, 5);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 0, 30}, {2, 0, 70}}));
  scheduler.extend(1);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 30, 1}, {2, 70, 99}}));
  scheduler.extend(1);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 31, 1}, {2, 169, 31}, {3, 0, 5}}));
  EXPECT_EQ(next_step(scheduler), Step{});
}

TEST(Scheduler, AdmitsASequenceOverTheLimitOnlyWhenAnotherLeaves) {
  Scheduler scheduler({.sequences = 2, .tokens = 100}, 100);
  for (const SequenceId id : {1, 2, 3}) scheduler.add(id, 4);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 0, 4}, {2, 0, 4}}));
  EXPECT_EQ(scheduler.free_pages(), 98);
  scheduler.remove(1);
  scheduler.extend(2);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 4, 1}, {3, 0, 4}}));
}

TEST(Scheduler, KeepsAPromptAndThoseBehindItWaitingUntilAllOfItFits) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, 3);
  scheduler.add(1, 1);
  scheduler.add(2, 2 * kPageTokens + 1);
  scheduler.add(3, 1);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 0, 1}}));
  scheduler.remove(1);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 0, 2 * kPageTokens + 1}}));
  EXPECT_EQ(scheduler.preemptions(), 0U);
}

TEST(Scheduler, PreemptsTheYoungestAndComputesItAgain) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, 3);
  scheduler.add(1, kPageTokens);
  scheduler.add(2, 10);
  scheduler.add(3, 20);
  scheduler.schedule();
  for (const SequenceId id : {1, 2, 3}) scheduler.extend(id);
  EXPECT_EQ(next_step(scheduler), (Step{{1, kPageTokens, 1}, {2, 10, 1}}));
  EXPECT_EQ(scheduler.preemptions(), 1U);
  scheduler.remove(1);
  scheduler.extend(2);
  EXPECT_EQ(next_step(scheduler), (Step{{2, 11, 1}, {3, 0, 21}}));
}

TEST(Scheduler, LetsTheYoungestYieldWhenItIsTheOneThatGrows) {
  Scheduler scheduler({.sequences = 8, .tokens = 1000}, 2);
  scheduler.add(1, 10);
  scheduler.add(2, kPageTokens);
  scheduler.schedule();
  for (const SequenceId id : {1, 2}) scheduler.extend(id);
  EXPECT_EQ(next_step(scheduler), (Step{{1, 10, 1}}));
  EXPECT_EQ(scheduler.free_pages(), 1);
}

/// Random requests on a small cache. It stores who wrote each place, and checks all that a slice would read.
class PageAudit {
 public:
  explicit PageAudit(int seed) : random_(seed) {}

  std::uint64_t preemptions() const { return scheduler_.preemptions(); }

  void run() {
    for (SequenceId id = 1; id <= 150 && !testing::Test::HasFailure(); ++id) {
      if (draw(4) == 1) add(id);
      if (draw(30) == 1 && !live_.empty()) remove(std::next(live_.begin(), draw(live_.size()) - 1)->first);
      step();
    }
    while (!live_.empty() && !testing::Test::HasFailure()) step();
    EXPECT_EQ(scheduler_.free_pages(), pages_);
  }

 private:
  struct Request {
    int tokens = 0;
    int final_tokens = 0;
    int computed = 0;
  };
  using Token = std::pair<SequenceId, int>;

  int draw(std::uint64_t most) { return 1 + static_cast<int>(random_() % most); }

  void add(SequenceId id) {
    const int room = pages_ * kPageTokens;
    const int prompt = draw(draw(room));
    live_[id] = {prompt, std::min(room, prompt + draw(80) - 1)};
    scheduler_.add(id, prompt);
  }

  void remove(SequenceId id) {
    live_.erase(id);
    scheduler_.remove(id);
  }

  Token& place_of(const Scheduler::Slice& slice, int position) {
    return cache_.at(slice.pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
  }

  void step() {
    const std::vector<Scheduler::Slice> slices = scheduler_.schedule();
    ASSERT_EQ(slices.empty(), live_.empty());
    if (slices.empty()) return;
    ASSERT_EQ(slices[0].id, live_.begin()->first) << "the oldest must advance";
    ASSERT_LE(std::ssize(slices), limits_.sequences);

    int tokens = 0;
    for (const Scheduler::Slice& slice : slices) {
      ASSERT_NO_FATAL_FAILURE(write(slice));
      tokens += slice.tokens;
    }
    ASSERT_LE(tokens, limits_.tokens);
    for (const Scheduler::Slice& slice : slices) read(slice);
    for (const Scheduler::Slice& slice : slices) sample(slice.id);
  }

  void write(const Scheduler::Slice& slice) {
    Request& request = live_.at(slice.id);
    ASSERT_TRUE(slice.first_position == request.computed || slice.first_position == 0);
    request.computed = slice.first_position + slice.tokens;
    ASSERT_TRUE(slice.tokens > 0 && request.computed <= request.tokens);
    ASSERT_EQ(std::ssize(slice.pages), ceil_div(request.tokens, kPageTokens));
    for (int at = slice.first_position; at < request.computed; ++at) place_of(slice, at) = {slice.id, at};
  }

  void read(const Scheduler::Slice& slice) {
    for (int at = 0; at < slice.first_position + slice.tokens; ++at) {
      ASSERT_EQ(place_of(slice, at), Token(slice.id, at));
    }
  }

  void sample(SequenceId id) {
    Request& request = live_.at(id);
    if (request.computed < request.tokens) return;
    if (request.tokens++ == request.final_tokens) return remove(id);
    scheduler_.extend(id);
  }

  std::mt19937 random_;
  int pages_ = draw(10);
  BatchLimits limits_{draw(8), draw(200)};
  Scheduler scheduler_{limits_, pages_};
  std::vector<Token> cache_ = std::vector<Token>(std::int64_t{pages_} * kPageTokens);
  std::map<SequenceId, Request> live_;
};

TEST(Scheduler, FinishesEveryRequestOnItsOwnPagesAndGetsThemAllBack) {
  std::uint64_t preemptions = 0;
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    PageAudit audit(seed);
    audit.run();
    preemptions += audit.preemptions();
  }
  EXPECT_GT(preemptions, 100U);
}

}  // namespace
}  // namespace cleave
