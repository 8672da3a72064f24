#include <algorithm>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave::scheduler {
namespace {

/// Random requests, many with like beginnings, on a small cache. Each place and each state slot holds a
/// digest of the namespace and all the tokens up to it, and all that a slice would read is checked. Steps of
/// all kinds start and end in any order. What one writes is garbage until it ends, and so is a rejected
/// draft. Some prefixes are restored from a disk that fails now and then.
class CacheAudit {
 public:
  explicit CacheAudit(int seed) : random_(seed) {}

  std::uint64_t preemptions() const { return scheduler_.preemptions(); }
  int resumptions() const { return resumptions_; }
  int accepted() const { return accepted_; }
  int passes() const { return passes_; }
  int restores() const { return restores_; }

  void run() {
    for (SequenceId id = 1; id <= 150 && !testing::Test::HasFailure(); ++id) {
      if (roll(4) == 1) add(id);
      if (roll(30) == 1 && !live_.empty()) cancel(std::next(live_.begin(), roll(live_.size()) - 1)->first);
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
    int drafts = 0;       // in its slice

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
    scheduler_.add(id, {std::to_string(request.tenant), prompt}, request.next_output, roll(prompt.size()));
    if (capacity_.reuses_prefixes && roll(3) == 1)
      scheduler_.set_restorable(
          id, (roll(request.next_output / capacity_.page_tokens + 1) - 1) * capacity_.page_tokens);
  }

  void remove(SequenceId id) {
    live_.erase(id);
    scheduler_.remove(id);
  }

  void cancel(SequenceId id) {
    if (!scheduler_.is_in_flight(id)) remove(id);
  }

  void end_restore(SequenceId id) {
    const Scheduler::ScheduledTokens slice{.blocks = &scheduler_.blocks(id)};
    const std::vector<std::uint64_t>& digests = live_.at(id).digests;
    const int first = slice.blocks->published_pages;
    const int end = slice.blocks->computed / capacity_.page_tokens;
    const bool fails = roll(3) == 1;
    const int pages = fails ? first + roll(end - first + 1) - 1 : end;
    for (int at = first * capacity_.page_tokens; at < end * capacity_.page_tokens; ++at)
      place_of(slice, at) = at < pages * capacity_.page_tokens ? digests[at] : random_();
    if (slice.blocks->state_slot)
      state_slots_.at(*slice.blocks->state_slot) = fails ? random_() : digests[slice.blocks->computed - 1];
    scheduler_.end_restore(id, pages, /*with_state=*/!fails && capacity_.state_slots > 0);
    restores_ += fails ? 0 : 1;
  }

  std::uint64_t& place_of(const Scheduler::ScheduledTokens& slice, int position) {
    const auto [page, offset] = std::div(position, capacity_.page_tokens);
    return places_.at(slice.blocks->pages.at(page) * capacity_.page_tokens + offset);
  }

  bool is_idle() const {
    return std::ranges::all_of(kStepKinds, [this](StepKind kind) { return steps_[kind].empty(); });
  }

  void step() {
    for (const StepKind kind : kStepKinds) {
      if (steps_[kind].empty() && roll(2) == 1) start(kind);
    }
    for (const StepKind kind :
         {StepKind::decode, StepKind::short_prefill, StepKind::prefill, StepKind::decode}) {
      if (is_idle()) start(kind);
    }
    ASSERT_EQ(is_idle() && !scheduler_.restore(), live_.empty());
    ASSERT_LE(scheduler_.running(), limits_.sequences);
    for (const StepKind kind : kStepKinds) {
      if (roll(kind == StepKind::prefill ? 3 : 2) == 1) finish(kind);
    }
    if (const auto restore = scheduler_.restore(); restore && roll(3) == 1) end_restore(restore->id);
  }

  void start(StepKind kind) {
    int tokens = 0;
    for (const Scheduler::ScheduledTokens& slice : steps_[kind] = scheduler_.schedule(kind)) {
      const cache::SequenceBlocks& blocks = *slice.blocks;
      if (blocks.state_slot && blocks.resumes_from)
        state_slots_.at(*blocks.state_slot) = state_slots_.at(*blocks.resumes_from);
      resumptions_ += blocks.resumes_from ? 1 : 0;
      tokens += slice.tokens;
    }
    ASSERT_LE(tokens, limits_.tokens_in(kind));
    for (Scheduler::ScheduledTokens& slice : steps_[kind]) {
      Request& request = live_.at(slice.id);
      const int room = std::min(request.final_tokens - request.tokens(), 20);
      request.drafts = -slice.tokens;
      if (kind == StepKind::decode && slice.first_position + 1 == request.tokens() && room > 0 &&
          roll(3) == 1)
        scheduler_.add_drafts(slice, roll(room));
      request.drafts += slice.tokens;
      for (int at = 0; at < slice.tokens; ++at) place_of(slice, slice.first_position + at) = random_();
      for (const cache::StateSnapshot& snapshot : slice.blocks->snapshots)
        state_slots_.at(snapshot.to) = random_();
    }
    passes_ += kind == StepKind::short_prefill && tokens > 0 && !steps_[StepKind::prefill].empty() ? 1 : 0;
  }

  void finish(StepKind kind) {
    std::vector<Scheduler::ScheduledTokens> slices = std::exchange(steps_[kind], {});
    for (Scheduler::ScheduledTokens& slice : slices) verify(slice);
    for (const Scheduler::ScheduledTokens& slice : slices) ASSERT_NO_FATAL_FAILURE(write(slice));
    for (const Scheduler::ScheduledTokens& slice : slices) read(slice);
    scheduler_.finish(kind);
    for (const Scheduler::ScheduledTokens& slice : slices)
      ASSERT_LE(std::ssize(slice.blocks->pages),
                ceil_div(live_.at(slice.id).tokens(), capacity_.page_tokens));
    for (const Scheduler::ScheduledTokens& slice : slices) sample(slice.id);
  }

  /// Shortens the slice to its accepted drafts, and samples the token after them.
  void verify(Scheduler::ScheduledTokens& slice) {
    Request& request = live_.at(slice.id);
    if (request.drafts == 0) return;
    slice.tokens = roll(request.drafts);
    for (int token = 0; token < slice.tokens; ++token) scheduler_.extend(slice.id, lengthen(request));
    scheduler_.drop_rejected_drafts(slice.id);
    request.next_output = request.tokens() - 1;
    accepted_ += slice.tokens - 1;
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
  cache::CacheCapacity capacity_{roll(20), 16, roll(2) == 1 ? 0 : roll(8), roll(4) > 1, roll(2) - 1};
  BatchLimits limits_{roll(8), roll(200)};
  Scheduler scheduler_{limits_, capacity_};
  std::vector<std::uint64_t> places_ =
      std::vector<std::uint64_t>(std::int64_t{capacity_.pages} * capacity_.page_tokens);
  std::vector<std::uint64_t> state_slots_ = std::vector<std::uint64_t>(capacity_.state_slots);
  std::map<SequenceId, Request> live_;
  ByStepKind<std::vector<Scheduler::ScheduledTokens>> steps_;
  int resumptions_ = 0;
  int passes_ = 0;
  int restores_ = 0;
  int accepted_ = 0;
};

TEST(Scheduler, FinishesEveryRequestOnItsOwnStateAndGetsAllOfTheCacheBack) {
  std::uint64_t preemptions = 0;
  int resumptions = 0;
  int passes = 0;
  int restores = 0;
  int accepted = 0;
  for (int seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    CacheAudit audit(seed);
    audit.run();
    preemptions += audit.preemptions();
    resumptions += audit.resumptions();
    passes += audit.passes();
    restores += audit.restores();
    accepted += audit.accepted();
  }
  EXPECT_GT(preemptions, 100U);
  EXPECT_GT(resumptions, 100);
  EXPECT_GT(passes, 30);
  EXPECT_GT(restores, 500);
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace cleave::scheduler
