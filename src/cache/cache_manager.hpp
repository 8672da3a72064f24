#pragma once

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
  int state_slots = 0;  // none if the model has no state slot
  bool reuses_prefixes = false;
};

/// What one sequence has of the cache.
struct SequenceBlocks {
  std::vector<int> pages;  // empty while it has nothing
  std::optional<int> state_slot;
  int computed = 0;  // tokens

  // For the step under way.
  std::optional<int> resumes_from;  // a snapshot, to be copied into the state slot first
  std::vector<StateSnapshot> snapshots;

  // The manager's own.
  int published_pages = 0;
  int divergence_position = 0;     // where it leaves an earlier sequence that has no snapshot there
  std::optional<int> latest_page;  // of a snapshot that its next one replaces
};

/// Decides, on integers alone, where every family's sequences keep their state, and what a new one can reuse.
/// A prefix is reused in whole pages. A model with a state slot can resume only where a snapshot of it was
/// taken: at the last page boundary of a prompt, at the last one that a sequence has reached, and where two
/// sequences part.
class CacheManager {
 public:
  explicit CacheManager(CacheCapacity capacity);
  CacheManager(const CacheManager&) = delete;
  CacheManager& operator=(const CacheManager&) = delete;

  /// Finds room for all of `sequence`, and skips what it can of its first `reusable` tokens. False leaves the
  /// sequence's blocks empty.
  bool open(SequenceBlocks& blocks, Prefix sequence, int reusable);
  /// The most of `prefix` that `open` could skip now.
  int tokens_found(Prefix prefix) const {
    return static_cast<int>(pages_.find(prefix).size()) * capacity_.page_tokens;
  }
  bool grow(SequenceBlocks& blocks, int tokens) { return pages_.reserve(blocks.pages, tokens); }
  /// Counts `tokens` more as computed, and orders the snapshots that fall among them.
  void advance(SequenceBlocks& blocks, int tokens, int prompt_tokens);
  /// After a step: lets other sequences find what it computed.
  void publish(SequenceBlocks& blocks, Prefix sequence, int prompt_tokens);
  /// From now on, nothing is found that begins with the sequence's blocks's first page.
  void hide(const SequenceBlocks& blocks) {
    if (blocks.published_pages > 0) pages_.hide(blocks.pages.front());
  }
  /// The sequence's blocks must have been published since its last step.
  void close(SequenceBlocks& blocks);

  int free_pages() const { return pages_.available(); }
  int free_state_slots() const { return state_slots_.available(); }

 private:
  bool has_recurrent_state() const { return capacity_.state_slots > 0; }
  int boundary_before(int position) const { return position - position % capacity_.page_tokens; }
  /// The same prompt again has its last token to compute, for the logits.
  int prompt_boundary(int prompt_tokens) const { return boundary_before(prompt_tokens - 1); }

  CacheCapacity capacity_;
  StateStore state_slots_;
  PageStore pages_;
};

}  // namespace cleave::cache
