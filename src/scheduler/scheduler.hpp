#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "cache/page_pool.hpp"

namespace cleave {

using SequenceId = std::int64_t;

struct BatchLimits {
  int sequences = 0;
  int tokens = 0;
};

/// Decides which tokens run in each step: continuous batching, chunked prefill and preemption, on integers
/// alone. Sequences are served in order of arrival. When pages run out, the youngest give theirs up and are
/// computed again later, so the oldest always advances.
class Scheduler {
 public:
  /// Consecutive tokens of one sequence.
  struct Slice {
    SequenceId id = 0;
    int first_position = 0;
    int tokens = 0;
    std::span<const int> pages;  // good until the next call to the scheduler
  };

  Scheduler(BatchLimits limits, int pages) : limits_(limits), pool_(pages) {}

  /// No sequence may grow past the whole cache.
  void add(SequenceId id, int tokens);
  /// The sequence has gained a token.
  void extend(SequenceId id);
  /// Frees the sequence's pages, so it must not be in a step that is under way.
  void remove(SequenceId id);

  /// The next step, whose tokens count as computed from now on. Empty only if no token is waiting.
  std::vector<Slice> schedule();

  int free_pages() const { return pool_.free_pages(); }
  std::uint64_t preemptions() const { return preemptions_; }

 private:
  struct Sequence {
    SequenceId id = 0;
    int tokens = 0;
    int computed = 0;
    std::vector<int> pages;  // empty while it waits
  };

  std::list<Sequence>::iterator find(SequenceId id);
  bool make_room(Sequence& sequence);

  BatchLimits limits_;
  PagePool pool_;
  std::list<Sequence> sequences_;  // oldest first, which puts those that run before those that wait
  std::uint64_t preemptions_ = 0;
};

}  // namespace cleave
