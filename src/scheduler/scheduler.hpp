#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <vector>

#include "cache/cache_manager.hpp"

namespace cleave::scheduler {

using SequenceId = std::int64_t;

struct BatchLimits {
  int sequences = 0;
  int tokens = 0;
};

/// Decides which tokens run in each step: continuous batching, chunked prefill and preemption, on integers
/// alone. Replies get their next token first. Prompts stand in a line, in which a short one may pass a long
/// one that came not much earlier, so none waits for ever. When pages run out, the last in line give theirs
/// up and are computed again later.
class Scheduler {
 public:
  /// Consecutive tokens of one sequence.
  struct Slice {
    SequenceId id = 0;
    int first_position = 0;
    int tokens = 0;
    const cache::SequenceBlocks* blocks = nullptr;  // good until the next call to the scheduler
  };

  Scheduler(BatchLimits limits, cache::CacheCapacity capacity) : limits_(limits), cache_(capacity) {}

  /// The first `reusable` tokens need not run if the cache has them. No sequence may grow past the whole
  /// cache.
  void add(SequenceId id, cache::Prefix prompt, int reusable);
  void extend(SequenceId id, TokenId token);
  /// Frees the sequence's pages, so it must not be in a step that is under way.
  void remove(SequenceId id);
  /// After a step with a bad result: no later sequence gets any page that this one has read or written.
  void distrust(SequenceId id);

  /// The next step, whose tokens count as computed from now on. Empty only if no token is waiting. Tails must
  /// resume in the order of the slices, as a later one may take over the snapshot that an earlier one reads.
  std::vector<Slice> schedule();

  const cache::CacheManager& cache() const { return cache_; }
  /// Those that hold pages.
  int running() const;
  std::uint64_t preemptions() const { return preemptions_; }

 private:
  struct Sequence {
    SequenceId id = 0;
    std::string cache_namespace;
    std::vector<TokenId> tokens;
    int prompt_tokens = 0;
    int reusable = 0;
    std::int64_t due = 0;  // its place in line
    cache::SequenceBlocks blocks;

    cache::Prefix prefix() const { return {cache_namespace, tokens}; }
    int length() const { return static_cast<int>(tokens.size()); }
    bool is_waiting() const { return blocks.pages.empty(); }
    bool is_decoding() const { return !is_waiting() && length() - blocks.computed == 1; }
  };

  std::list<Sequence>::iterator find(SequenceId id);
  void publish(Sequence& sequence) {
    cache_.publish(sequence.blocks, sequence.prefix(), sequence.prompt_tokens);
  }
  /// False if it had to preempt.
  bool grow_running();

  BatchLimits limits_;
  cache::CacheManager cache_;
  std::list<Sequence> sequences_;  // by `due`
  std::int64_t tokens_run_ = 0;
  std::uint64_t preemptions_ = 0;
};

}  // namespace cleave::scheduler
