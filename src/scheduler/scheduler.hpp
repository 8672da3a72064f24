#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/step_kind.hpp"
#include "cache/cache_manager.hpp"

namespace cleave::scheduler {

using SequenceId = std::int64_t;

struct BatchLimits {
  int sequences = 0;
  int tokens = 0;

  /// The most tokens in a step of that kind.
  int tokens_in(StepKind kind) const;
};

/// Decides which tokens run in each step: continuous batching, chunked prefill and preemption. It touches no
/// tensor. A step of each kind may be in flight at once, and a sequence is in at most one of them.
///
/// Prompts run in order of priority, so a short one may pass a long one that came not much earlier, but none
/// starves. When pages run out, the sequences last in that order are preempted, and recomputed later.
class Scheduler {
 public:
  /// Consecutive tokens of one sequence.
  struct ScheduledTokens {
    SequenceId id = 0;
    int first_position = 0;
    int tokens = 0;
    const cache::SequenceBlocks* blocks = nullptr;  // valid until the step is finished
  };

  struct Restore {
    SequenceId id = 0;
    std::uint64_t number = 0;  // which tells it from an earlier one of the same sequence
  };

  Scheduler(BatchLimits limits, cache::CacheCapacity capacity) : limits_(limits), cache_(capacity) {}

  /// The first `reusable` tokens may come from the prefix cache. No sequence may outgrow the whole cache.
  void add(SequenceId id, cache::Prefix prompt, int reusable, int preamble_tokens = 0);
  void extend(SequenceId id, TokenId token);
  /// A paused sequence keeps its pages and its place, but gets no new step. It is paused for a lookup on disk
  /// before its first step, and for its grammar only later.
  void set_paused(SequenceId id, bool is_paused);
  bool is_in_flight(SequenceId id) { return find(id)->step.has_value(); }
  const cache::SequenceBlocks& blocks(SequenceId id) { return find(id)->blocks; }
  /// Frees the sequence's pages, so it must not be in flight.
  void remove(SequenceId id);
  /// After a step with a bad result: no later sequence gets any page that this one has read or written.
  void invalidate_pages(SequenceId id) { cache_.invalidate(find(id)->blocks); }

  /// The next step of a kind that has none in flight. With nothing in flight, some kind has a step whenever a
  /// token is waiting. Restore state snapshots at once, and in the order of the slices: a later one may reuse
  /// the slot that an earlier one reads.
  std::vector<ScheduledTokens> schedule(StepKind kind);
  /// Takes pages for so many tokens after the sequence's last, and returns for how many it has them. They are
  /// freed when its step is finished, so drafts preempt nobody.
  int reserve_ahead(SequenceId id, int tokens);
  /// Lengthens a slice that ends with its sequence by as many of these draft tokens as get pages.
  void add_drafts(ScheduledTokens& slice, int drafts);
  /// Cuts the rejected ones from the cache, once the sequence is extended and before its step is finished.
  void drop_rejected_drafts(SequenceId id);
  /// The step has been through every layer, so others may share its pages.
  void finish(StepKind kind);

  /// So many of the sequence's reusable tokens can be restored from elsewhere. If that is more than the
  /// prefix cache has when its turn comes, it gets blocks to restore them into, in place of a step.
  void set_restorable(SequenceId id, int tokens);
  /// One at a time, so that the next may find its prefix in the cache. A removal or a preemption ends it too.
  const std::optional<Restore>& restore() const { return restore_; }
  /// Publishes what was filled in, and the sequence waits again. See CacheManager::publish_restored.
  void end_restore(SequenceId id, int pages, bool with_state);

  const cache::CacheManager& cache() const { return cache_; }
  /// How many sequences hold pages.
  int running() const;
  /// How many are ready for a decode step.
  int decoding() const;
  std::uint64_t preemptions() const { return preemptions_; }

 private:
  struct Sequence {
    SequenceId id = 0;
    std::string cache_namespace;
    std::vector<TokenId> tokens;
    cache::PromptMarks marks;
    int reusable = 0;
    std::int64_t arrival = 0;  // the tokens that had run by then
    int restorable = 0;
    int cached_tokens = 0;      // an estimate, while it waits
    std::int64_t priority = 0;  // lower runs first
    cache::SequenceBlocks blocks;
    std::optional<StepKind> step;  // set while it is in flight
    bool is_restoring = false;
    bool is_paused = false;

    cache::Prefix prefix() const { return {cache_namespace, tokens}; }
    int length() const { return static_cast<int>(tokens.size()); }
    bool is_waiting() const { return blocks.pages.empty(); }
    int tokens_left() const { return length() - (is_waiting() ? cached_tokens : blocks.computed); }
    bool is_ready() const { return !step && !is_restoring && !is_paused; }
    bool is_decoding() const { return is_ready() && !is_waiting() && tokens_left() == 1; }
    bool is_prefilling() const { return is_ready() && tokens_left() > (is_waiting() ? 0 : 1); }
  };

  /// Which prompts a step may take.
  struct PromptFilter {
    int max_tokens_left = 0;  // of each
    int budget = 0;           // for all
  };

  std::list<Sequence>::iterator find(SequenceId id);
  /// Moves a waiting sequence to its place in line.
  void line_up(std::list<Sequence>::iterator sequence);
  bool needs_restore(const Sequence& sequence) const;
  /// False if there is no room.
  bool open(Sequence& sequence, bool restores);
  void close(Sequence& sequence);
  /// Gives each running sequence pages for all its tokens. False if pages were short.
  bool grow_running();
  PromptFilter prompts_for(StepKind kind, int decoding) const;
  PromptFilter short_prompts() const;

  BatchLimits limits_;
  cache::CacheManager cache_;
  std::list<Sequence> sequences_;  // by `priority`
  std::optional<Restore> restore_;
  std::uint64_t restores_ = 0;
  ByStepKind<int> tokens_in_flight_;
  ByStepKind<bool> is_exhausted_;  // it had no step, and nothing has changed since; every turn asks again
  std::int64_t tokens_run_ = 0;
  std::uint64_t preemptions_ = 0;
};

}  // namespace cleave::scheduler
