#include "cache/page_store.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace cleave::cache {

PageStore::Key PageStore::key_of(std::span<const int> pages, int index, Prefix sequence) const {
  const auto tokens = sequence.tokens.subspan(std::int64_t{index} * page_tokens_, page_tokens_);
  if (index > 0) return {pages[index - 1], "", {tokens.begin(), tokens.end()}};
  return {-1, std::string(sequence.cache_namespace), {tokens.begin(), tokens.end()}};
}

std::vector<int> PageStore::find(Prefix prefix) const {
  std::vector<int> pages;
  for (int index = 0; index < std::ssize(prefix.tokens) / page_tokens_; ++index) {
    const auto found = published_.find(key_of(pages, index, prefix));
    if (found == published_.end()) break;
    pages.push_back(found->second);
  }
  return pages;
}

void PageStore::share(std::span<const int> pages) {
  for (const int page : pages) {
    if (pages_[page].users++ == 0) idle_.erase(pages_[page].place_in_idle);
  }
}

bool PageStore::reserve(std::vector<int>& pages, int tokens) {
  const int wanted = ceil_div(tokens, page_tokens_);
  if (wanted - std::ssize(pages) > available()) return false;
  while (std::ssize(pages) < wanted) pages.push_back(take());
  return true;
}

int PageStore::take() {
  if (pool_.available() == 0) {
    const int oldest = idle_.front();
    idle_.pop_front();
    published_.erase(pages_[oldest].published.value_or(published_.end()));
    on_evict_(oldest);
    pool_.give_back(oldest);
  }
  const int page = pool_.take();
  pages_.resize(std::max<std::size_t>(pages_.size(), page + 1));
  pages_[page] = {.users = 1, .generation = pages_[page].generation + 1};
  return page;
}

void PageStore::publish(std::vector<int>& pages, int index, Prefix sequence) {
  const auto [published, is_new] = published_.try_emplace(key_of(pages, index, sequence), pages[index]);
  if (is_new) {
    pages_[pages[index]].published = published;
    return;
  }
  // By batch invariance, the two pages are bitwise identical.
  pool_.give_back(std::exchange(pages[index], published->second));
  share({&pages[index], 1});
}

void PageStore::invalidate(int page) {
  auto node = published_.extract(pages_[page].published.value_or(published_.end()));
  node.key() = {.previous_page = page};
  pages_[page].published = published_.insert(std::move(node)).position;
}

void PageStore::release(std::vector<int>& pages, int kept_tokens) {
  for (; std::ssize(pages) > ceil_div(kept_tokens, page_tokens_); pages.pop_back()) {
    Page& page = pages_[pages.back()];
    if (--page.users > 0) continue;
    if (page.published) {
      page.place_in_idle = idle_.insert(idle_.end(), pages.back());
    } else {
      pool_.give_back(pages.back());
    }
  }
}

}  // namespace cleave::cache
