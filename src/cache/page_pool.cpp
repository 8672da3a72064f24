#include "cache/page_pool.hpp"

#include "base/arithmetic.hpp"
#include "tensor/page.hpp"

namespace cleave {

bool PagePool::reserve(std::vector<int>& pages, int tokens) {
  const int wanted = ceil_div(tokens, kPageTokens);
  if (wanted - std::ssize(pages) > free_pages()) return false;
  while (std::ssize(pages) < wanted) {
    if (freed_.empty()) freed_.push_back(first_untouched_++);
    pages.push_back(freed_.back());
    freed_.pop_back();
  }
  return true;
}

void PagePool::release(std::vector<int>& pages) {
  freed_.insert(freed_.end(), pages.rbegin(), pages.rend());
  pages.clear();
}

}  // namespace cleave
