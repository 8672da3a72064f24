#include "cache/cache_manager.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace cleave::cache {

CacheManager::CacheManager(CacheCapacity capacity)
    : capacity_(capacity),
      states_(capacity.state_slots, CacheCapacity::kMaxSnapshots),
      pages_(capacity.pages, capacity.page_tokens, [this](int page) { states_.forget(page); }) {}

bool CacheManager::open(SequenceBlocks& blocks, Prefix sequence, int reusable) {
  if (has_recurrent_state() && states_.available() == 0) return false;
  blocks.pages = pages_.find(sequence.first(reusable));
  blocks.divergence_position = tokens_held(blocks);
  for (; has_recurrent_state() && !blocks.pages.empty(); blocks.pages.pop_back()) {
    blocks.resumes_from = states_.find(blocks.pages.back());
    if (blocks.resumes_from) break;
  }
  blocks.computed = tokens_held(blocks);
  blocks.published_pages = static_cast<int>(blocks.pages.size());
  pages_.share(blocks.pages);
  if (!grow(blocks, static_cast<int>(sequence.tokens.size()))) {
    close(blocks);
    return false;
  }
  blocks.state_slot = states_.take();
  return true;
}

void CacheManager::advance(SequenceBlocks& blocks, int tokens, int prompt_tokens) {
  const int start = std::exchange(blocks.computed, blocks.computed + tokens);
  if (!capacity_.reuses_prefixes || !blocks.state_slot) return;
  const std::set<int> positions = {blocks.divergence_position, prompt_boundary(prompt_tokens),
                                   boundary_before(blocks.computed)};
  for (const int position : positions) {
    if (position <= start || position > blocks.computed) continue;
    if (const std::optional<int> spare = states_.take())
      blocks.snapshots.push_back({position, *blocks.state_slot, *spare});
  }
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

void CacheManager::publish(SequenceBlocks& blocks, Prefix sequence, int prompt_tokens) {
  const int settled =
      std::min(blocks.computed, static_cast<int>(sequence.tokens.size()) - capacity_.lookahead);
  drop_snapshots_after(blocks, settled);
  while (capacity_.reuses_prefixes && blocks.published_pages < settled / capacity_.page_tokens) {
    pages_.publish(blocks.pages, blocks.published_pages++, sequence);
  }
  for (const StateSnapshot& snapshot : blocks.snapshots) {
    const int page = blocks.pages[snapshot.position / capacity_.page_tokens - 1];
    if (const auto passed = std::exchange(blocks.rolling_page, std::nullopt)) states_.forget(*passed);
    if (snapshot.position != blocks.divergence_position &&
        snapshot.position != prompt_boundary(prompt_tokens))
      blocks.rolling_page = page;
    states_.keep(page, snapshot.to);
  }
  blocks.snapshots.clear();
  blocks.resumes_from.reset();
  pages_.release(blocks.pages, static_cast<int>(sequence.tokens.size()));
}

void CacheManager::close(SequenceBlocks& blocks) {
  pages_.release(blocks.pages);
  if (blocks.state_slot) states_.give_back(*blocks.state_slot);
  blocks = {};
}

}  // namespace cleave::cache
