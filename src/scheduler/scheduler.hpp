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

/// Decides which tokens run in each step: continuous batching, chunked prefill and preemption. It touches no
/// tensor. Decoding sequences get their token first. Prompts run in order of priority, so a short one may
/// pass a long one that came not much earlier, but none starves. When pages run out, the sequences last in
/// that order are preempted, and recomputed later.
class Scheduler {
 public:
  /// Consecutive tokens of one sequence.
  struct ScheduledTokens {
    SequenceId id = 0;
    int first_position = 0;
    int tokens = 0;
    const cache::SequenceBlocks* blocks = nullptr;  // valid until the next call to the scheduler
  };

  Scheduler(BatchLimits limits, cache::CacheCapacity capacity) : limits_(limits), cache_(capacity) {}

  /// The first `reusable` tokens may come from the prefix cache. No sequence may outgrow the whole cache.
  void add(SequenceId id, cache::Prefix prompt, int reusable);
  void extend(SequenceId id, TokenId token);
  /// Frees the sequence's pages, so it must not be in a step that is under way.
  void remove(SequenceId id);
  /// After a step with a bad result: no later sequence gets any page that this one has read or written.
  void invalidate_pages(SequenceId id);

  /// The next step, whose tokens count as computed from now on. Empty only if no token is waiting. Restore
  /// state snapshots in the order of the slices: a later one may reuse the slot that an earlier one reads.
  std::vector<ScheduledTokens> schedule();

  const cache::CacheManager& cache() const { return cache_; }
  /// How many sequences hold pages.
  int running() const;
  std::uint64_t preemptions() const { return preemptions_; }

 private:
  struct Sequence {
    SequenceId id = 0;
    std::string cache_namespace;
    std::vector<TokenId> tokens;
    int prompt_tokens = 0;
    int reusable = 0;
    std::int64_t priority = 0;  // lower runs first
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
  /// Gives each running sequence pages for all its tokens. False if it had to preempt.
  bool grow_running();

  BatchLimits limits_;
  cache::CacheManager cache_;
  std::list<Sequence> sequences_;  // by `priority`
  std::int64_t tokens_run_ = 0;
  std::uint64_t preemptions_ = 0;
};

}  // namespace cleave::scheduler
