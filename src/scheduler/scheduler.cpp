#include "scheduler/scheduler.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace cleave {

std::list<Scheduler::Sequence>::iterator Scheduler::find(SequenceId id) {
  const auto found = std::ranges::find(sequences_, id, &Sequence::id);
  expect(found != sequences_.end(), "a known sequence");
  return found;
}

void Scheduler::add(SequenceId id, int tokens) { sequences_.push_back({id, tokens}); }

void Scheduler::extend(SequenceId id) { ++find(id)->tokens; }

void Scheduler::remove(SequenceId id) {
  const auto sequence = find(id);
  pool_.release(sequence->pages);
  sequences_.erase(sequence);
}

std::vector<Scheduler::Slice> Scheduler::schedule() {
  std::vector<Slice> step;
  int budget = limits_.tokens;
  int places = limits_.sequences;
  for (Sequence& sequence : sequences_) {
    if (budget == 0 || places-- == 0 || !make_room(sequence)) break;
    const int tokens = std::min(sequence.tokens - sequence.computed, budget);
    if (tokens > 0) step.push_back({sequence.id, sequence.computed, tokens, sequence.pages});
    sequence.computed += tokens;
    budget -= tokens;
  }
  return step;
}

// A sequence starts only with pages for all that it has, so a prompt is not begun just to be thrown away.
bool Scheduler::make_room(Sequence& sequence) {
  for (auto youngest = sequences_.rbegin(); !pool_.reserve(sequence.pages, sequence.tokens); ++youngest) {
    if (sequence.pages.empty()) return false;
    if (youngest->pages.empty()) continue;
    pool_.release(youngest->pages);
    youngest->computed = 0;
    ++preemptions_;
  }
  return true;
}

}  // namespace cleave
