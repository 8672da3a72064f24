#include "cache/cache_manager.hpp"

#include <set>
#include <utility>

namespace cleave {

CacheManager::CacheManager(CacheCapacity capacity)
    : capacity_(capacity),
      tails_(capacity.tails, CacheCapacity::kMostSnapshots),
      pages_(capacity.pages, capacity.page_tokens, [this](int page) { tails_.forget(page); }) {}

bool CacheManager::open(Lease& lease, Prefix sequence, int reusable) {
  if (has_tails() && tails_.available() == 0) return false;
  const auto tokens_held = [&] { return static_cast<int>(lease.pages.size()) * capacity_.page_tokens; };
  lease.pages = pages_.find(sequence.first(reusable));
  lease.fork = tokens_held();
  for (; has_tails() && !lease.pages.empty(); lease.pages.pop_back()) {
    lease.resumes_from = tails_.find(lease.pages.back());
    if (lease.resumes_from) break;
  }
  lease.computed = tokens_held();
  lease.published_pages = static_cast<int>(lease.pages.size());
  pages_.share(lease.pages);
  if (!grow(lease, static_cast<int>(sequence.tokens.size()))) {
    close(lease);
    return false;
  }
  lease.tail = tails_.take();
  return true;
}

void CacheManager::advance(Lease& lease, int tokens, int prompt_tokens) {
  const int start = std::exchange(lease.computed, lease.computed + tokens);
  if (!capacity_.reuses_prefixes || !lease.tail) return;
  const std::set<int> positions = {lease.fork, prompt_boundary(prompt_tokens),
                                   boundary_before(lease.computed)};
  for (const int position : positions) {
    if (position <= start || position > lease.computed) continue;
    if (const std::optional<int> spare = tails_.take())
      lease.snapshots.push_back({position, *lease.tail, *spare});
  }
}

void CacheManager::publish(Lease& lease, Prefix sequence, int prompt_tokens) {
  while (capacity_.reuses_prefixes && lease.published_pages < lease.computed / capacity_.page_tokens) {
    pages_.publish(lease.pages, lease.published_pages++, sequence);
  }
  for (const TailSnapshot& snapshot : lease.snapshots) {
    const int page = lease.pages[snapshot.position / capacity_.page_tokens - 1];
    if (const auto passed = std::exchange(lease.latest_page, std::nullopt)) tails_.forget(*passed);
    if (snapshot.position != lease.fork && snapshot.position != prompt_boundary(prompt_tokens))
      lease.latest_page = page;
    tails_.keep(page, snapshot.to);
  }
  lease.snapshots.clear();
  lease.resumes_from.reset();
}

void CacheManager::close(Lease& lease) {
  pages_.release(lease.pages);
  if (lease.tail) tails_.give_back(*lease.tail);
  lease = {};
}

}  // namespace cleave
