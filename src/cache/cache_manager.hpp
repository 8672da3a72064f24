#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cache/page_store.hpp"
#include "cache/state_store.hpp"
#include "tensor/page.hpp"

namespace cleave::cache {

struct CacheCapacity {
  static constexpr int kMaxSnapshots = 256;

  int pages = 0;
  int page_tokens = kPageTokens;
  int state_slots = 0;  // 0 if the model has no recurrent state
  bool reuses_prefixes = false;
  /// The tokens after a page that must be known before it is published, as a drafter's entry for a position
  /// is made from the next token. A sharer's own next token may differ, which costs at most a draft.
  int lookahead = 0;
};

/// Where the parts of a prompt end. Other requests are likely to go on from there.
struct PromptMarks {
  int preamble = 0;  // the system prompt and the tools
  int end = 0;
};

/// The pages and the state slot of one sequence.
struct SequenceBlocks {
  std::vector<int> pages;  // its page table, empty while it waits
  std::optional<int> state_slot;
  int computed = 0;  // tokens

  // For the step under way.
  std::optional<int> resumes_from;  // the slot of a snapshot, to be copied into `state_slot` first
  std::vector<StateSnapshot> snapshots;

  // Only CacheManager writes these.
  int published_pages = 0;
  PromptMarks marks;
  int divergence_position = 0;  // where its match in the prefix cache ends; a snapshot there serves others
  std::optional<int> rolling_page;  // the page of its rolling snapshot, which its next one replaces
};

/// Allocates pages and state slots, and runs the prefix cache, for every family. It touches no tensor.
/// A prefix is reused in whole pages. A model with recurrent state can resume only where a state snapshot was
/// taken: at the last page boundary of a prompt and of its preamble, at intervals in between, at the last one
/// that a sequence has reached, and where two sequences diverge.
class CacheManager {
 public:
  explicit CacheManager(CacheCapacity capacity);
  CacheManager(const CacheManager&) = delete;
  CacheManager& operator=(const CacheManager&) = delete;

  /// Allocates for all of `sequence`, and takes what it can of its first `reusable` tokens from the prefix
  /// cache. If there is no room, it returns false and leaves `blocks` empty.
  ///
  /// With `restored` above 0, it opens them for a restore of so many tokens. The caller fills in their pages
  /// from `published_pages` on and the state slot, and then calls `publish_restored`.
  bool open(SequenceBlocks& blocks, Prefix sequence, int reusable, PromptMarks marks, int restored = 0);
  /// The tokens of `prefix` that `open` would find cached.
  int tokens_found(Prefix prefix) const {
    return resumable_pages(pages_.find(prefix)) * capacity_.page_tokens;
  }
  bool grow(SequenceBlocks& blocks, int tokens) { return pages_.reserve(blocks.pages, tokens); }
  int tokens_held(const SequenceBlocks& blocks) const {
    return static_cast<int>(blocks.pages.size()) * capacity_.page_tokens;
  }
  /// Counts `tokens` more as computed, and schedules the state snapshots that fall among them.
  void advance(SequenceBlocks& blocks, int tokens);
  /// Before `publish`: takes back what `advance` did beyond so many tokens, which were rejected drafts.
  void cut(SequenceBlocks& blocks, int tokens);
  /// After a step: adds the new full pages and snapshots to the prefix cache, and frees what only drafts
  /// needed.
  void publish(SequenceBlocks& blocks, Prefix sequence);
  /// Adds the first `pages` pages to the prefix cache, and `with_state`, gives up the state slot as their
  /// snapshot.
  void publish_restored(SequenceBlocks& blocks, Prefix sequence, int pages, bool with_state);
  /// Invalidates every cached prefix that begins with the sequence's first page.
  void invalidate(const SequenceBlocks& blocks) {
    if (blocks.published_pages > 0) pages_.invalidate(blocks.pages.front());
  }
  /// Frees the blocks, which must have been published since their last step.
  void close(SequenceBlocks& blocks);

  bool has_recurrent_state() const { return capacity_.state_slots > 0; }
  int page_tokens() const { return capacity_.page_tokens; }
  const PageStore& pages() const { return pages_; }
  const StateStore& states() const { return states_; }
  int free_pages() const { return pages_.available(); }
  int free_state_slots() const { return states_.available(); }

 private:
  void drop_snapshots_after(SequenceBlocks& blocks, int position);
  int boundary_before(int position) const { return position - position % capacity_.page_tokens; }
  /// How many of these published pages a sequence can go on from.
  int resumable_pages(std::span<const int> pages) const;
  /// The positions at which later prompts are expected to resume.
  std::array<int, 3> landmarks(const SequenceBlocks& blocks) const;

  CacheCapacity capacity_;
  StateStore states_;
  PageStore pages_;
};

}  // namespace cleave::cache
