#include "scheduler/scheduler.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace cleave::scheduler {
namespace {

// A prompt's priority is the tokens that had run when it came, plus this many times its uncached tokens. On a
// trace of real conversations, a larger factor lowers the median wait at a growing cost to the slowest.
constexpr std::int64_t kPatiencePerToken = 8;

}  // namespace

std::list<Scheduler::Sequence>::iterator Scheduler::find(SequenceId id) {
  const auto found = std::ranges::find(sequences_, id, &Sequence::id);
  expect(found != sequences_.end(), "a known sequence");
  return found;
}

void Scheduler::add(SequenceId id, cache::Prefix prompt, int reusable) {
  const auto tokens = static_cast<int>(prompt.tokens.size());
  const std::int64_t priority =
      tokens_run_ + kPatiencePerToken * (tokens - cache_.tokens_found(prompt.first(reusable)));
  const auto ahead = std::find_if(sequences_.rbegin(), sequences_.rend(),
                                  [&](const Sequence& other) { return other.priority <= priority; });
  sequences_.insert(ahead.base(), {id,
                                   std::string(prompt.cache_namespace),
                                   {prompt.tokens.begin(), prompt.tokens.end()},
                                   tokens,
                                   reusable,
                                   priority});
}

int Scheduler::running() const {
  return static_cast<int>(std::ranges::count(sequences_, false, &Sequence::is_waiting));
}

void Scheduler::extend(SequenceId id, TokenId token) { find(id)->tokens.push_back(token); }

void Scheduler::remove(SequenceId id) {
  const auto sequence = find(id);
  publish(*sequence);
  cache_.close(sequence->blocks);
  sequences_.erase(sequence);
}

void Scheduler::invalidate_pages(SequenceId id) {
  Sequence& sequence = *find(id);
  publish(sequence);
  cache_.invalidate(sequence.blocks);
}

std::vector<Scheduler::ScheduledTokens> Scheduler::schedule() {
  for (Sequence& sequence : sequences_) publish(sequence);
  bool admits = grow_running();
  int free_sequences = limits_.sequences - running();
  int decode_budget =
      std::min(static_cast<int>(std::ranges::count_if(sequences_, &Sequence::is_decoding)), limits_.tokens);
  int prefill_budget = limits_.tokens - decode_budget;

  std::vector<ScheduledTokens> step;
  for (Sequence& sequence : sequences_) {
    int& budget = sequence.is_decoding() ? decode_budget : prefill_budget;
    if (sequence.is_waiting()) {
      // Admission takes pages for the whole prompt, so that a prefill is not begun just to be preempted.
      admits = admits && budget > 0 && free_sequences-- > 0 &&
               cache_.open(sequence.blocks, sequence.prefix(), sequence.reusable);
      if (!admits) continue;
    }
    const int tokens = std::min(sequence.length() - sequence.blocks.computed, budget);
    if (tokens == 0) continue;
    step.push_back({sequence.id, sequence.blocks.computed, tokens, &sequence.blocks});
    cache_.advance(sequence.blocks, tokens, sequence.prompt_tokens);
    budget -= tokens;
    tokens_run_ += tokens;
  }
  return step;
}

bool Scheduler::grow_running() {
  const std::uint64_t preemptions_before = preemptions_;
  auto victim = sequences_.rbegin();
  for (Sequence& sequence : sequences_) {
    for (; !sequence.is_waiting() && !cache_.grow(sequence.blocks, sequence.length()); ++victim) {
      if (victim->is_waiting()) continue;
      victim->reusable = std::max(victim->reusable, victim->blocks.computed);
      cache_.close(victim->blocks);
      ++preemptions_;
    }
  }
  return preemptions_ == preemptions_before;
}

}  // namespace cleave::scheduler
