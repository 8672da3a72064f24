#include "cache/tail_store.hpp"

#include <algorithm>

namespace cleave {

std::optional<int> TailStore::take() {
  if (available() == 0) return std::nullopt;
  if (pool_.available() == 0) forget(kept_.front().page);
  return pool_.take();
}

void TailStore::keep(int page, int tail) {
  forget(page);
  kept_.push_back({page, tail});
  if (std::ssize(kept_) > most_snapshots_) forget(kept_.front().page);
}

std::optional<int> TailStore::find(int page) {
  const auto found = std::ranges::find(kept_, page, &Kept::page);
  if (found == kept_.end()) return std::nullopt;
  kept_.splice(kept_.end(), kept_, found);
  return found->tail;
}

void TailStore::forget(int page) {
  const auto found = std::ranges::find(kept_, page, &Kept::page);
  if (found == kept_.end()) return;
  pool_.give_back(found->tail);
  kept_.erase(found);
}

}  // namespace cleave
