#include "cache/cache_manager.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace cleave::cache {
namespace {

constexpr int kMinSnapshotInterval = 1024;

/// Prompts mostly share a beginning or differ near the end, so intervals grow toward the middle, to at most
/// half the distance from the nearer end. A prompt of 128K tokens then has 23 snapshots.
bool is_at_interval(int position, PromptMarks marks) {
  const int distance = std::min(position, marks.end - position);
  return distance > 0 &&
         position % std::max<int>(kMinSnapshotInterval, std::bit_floor<unsigned>(distance) / 2) == 0;
}

}  // namespace

CacheManager::CacheManager(CacheCapacity capacity)
    : capacity_(capacity),
      states_(capacity.state_slots, CacheCapacity::kMaxSnapshots),
      pages_(capacity.pages, capacity.page_tokens, [this](int page) { states_.forget(page); }) {}

int CacheManager::resumable_pages(std::span<const int> pages) const {
  auto count = static_cast<int>(pages.size());
  while (has_recurrent_state() && count > 0 && !states_.find(pages[count - 1])) --count;
  return count;
}

bool CacheManager::open(SequenceBlocks& blocks, Prefix sequence, int reusable, PromptMarks marks,
                        int restored) {
  if (has_recurrent_state() && states_.available() == 0) return false;
  blocks.marks = marks;
  blocks.pages = pages_.find(sequence.first(reusable));
  blocks.divergence_position = tokens_held(blocks);
  // A long conversation resumes further on, but its preamble is not stale.
  if (const int pages = marks.preamble / capacity_.page_tokens;
      pages > 0 && pages <= std::ssize(blocks.pages))
    states_.use(blocks.pages[pages - 1]);
  blocks.published_pages = restored > 0 ? std::min(restored, tokens_held(blocks)) / capacity_.page_tokens
                                        : resumable_pages(blocks.pages);
  blocks.pages.resize(blocks.published_pages);
  if (restored == 0 && !blocks.pages.empty()) blocks.resumes_from = states_.use(blocks.pages.back());
  blocks.computed = std::max(restored, tokens_held(blocks));
  pages_.share(blocks.pages);
  if (!grow(blocks, static_cast<int>(sequence.tokens.size()))) {
    close(blocks);
    return false;
  }
  blocks.state_slot = states_.take();
  return true;
}

// A repeated prompt must still compute its last token, for the logits.
std::array<int, 3> CacheManager::landmarks(const SequenceBlocks& blocks) const {
  return {boundary_before(blocks.marks.end - 1), boundary_before(blocks.marks.preamble),
          blocks.divergence_position};
}

void CacheManager::advance(SequenceBlocks& blocks, int tokens) {
  const int start = std::exchange(blocks.computed, blocks.computed + tokens);
  if (!capacity_.reuses_prefixes || !blocks.state_slot) return;
  const auto schedule = [&](int position, std::optional<int> (StateStore::*take)()) {
    if (position <= start || position > blocks.computed) return;
    if (std::ranges::count(blocks.snapshots, position, &StateSnapshot::position) > 0) return;
    if (const std::optional<int> spare = (states_.*take)())
      blocks.snapshots.push_back({position, *blocks.state_slot, *spare});
  };
  // In order of worth, as slots may run out.
  for (const int position : landmarks(blocks)) schedule(position, &StateStore::take);
  if (const int reached = boundary_before(blocks.computed); !is_at_interval(reached, blocks.marks))
    schedule(reached, &StateStore::take);
  for (int position = boundary_before(blocks.computed); position > start; position -= capacity_.page_tokens) {
    if (is_at_interval(position, blocks.marks)) schedule(position, &StateStore::take_unproven);
  }
  std::ranges::sort(blocks.snapshots, {}, &StateSnapshot::position);
}

void CacheManager::cut(SequenceBlocks& blocks, int tokens) {
  blocks.computed = std::min(blocks.computed, tokens);
  drop_snapshots_after(blocks, tokens);
}

void CacheManager::drop_snapshots_after(SequenceBlocks& blocks, int position) {
  for (; !blocks.snapshots.empty() && blocks.snapshots.back().position > position;
       blocks.snapshots.pop_back())
    states_.give_back(blocks.snapshots.back().to);
}

void CacheManager::publish(SequenceBlocks& blocks, Prefix sequence) {
  const int settled =
      std::min(blocks.computed, static_cast<int>(sequence.tokens.size()) - capacity_.lookahead);
  drop_snapshots_after(blocks, settled);
  while (capacity_.reuses_prefixes && blocks.published_pages < settled / capacity_.page_tokens) {
    pages_.publish(blocks.pages, blocks.published_pages++, sequence);
  }
  for (const StateSnapshot& snapshot : blocks.snapshots) {
    const int page = blocks.pages[snapshot.position / capacity_.page_tokens - 1];
    if (const auto passed = std::exchange(blocks.rolling_page, std::nullopt)) states_.forget(*passed);
    if (std::ranges::count(landmarks(blocks), snapshot.position) == 0 &&
        !is_at_interval(snapshot.position, blocks.marks))
      blocks.rolling_page = page;
    states_.keep(page, snapshot.to);
  }
  blocks.snapshots.clear();
  blocks.resumes_from.reset();
  pages_.release(blocks.pages, static_cast<int>(sequence.tokens.size()));
}

void CacheManager::publish_restored(SequenceBlocks& blocks, Prefix sequence, int pages, bool with_state) {
  cut(blocks, pages * capacity_.page_tokens);
  publish(blocks, sequence);
  if (!with_state || !blocks.state_slot) return;
  states_.keep(blocks.pages[pages - 1], *blocks.state_slot);
  blocks.state_slot.reset();
}

void CacheManager::close(SequenceBlocks& blocks) {
  pages_.release(blocks.pages);
  if (blocks.state_slot) states_.give_back(*blocks.state_slot);
  blocks = {};
}

}  // namespace cleave::cache
