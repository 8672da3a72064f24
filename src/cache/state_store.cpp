#include "cache/state_store.hpp"

#include <algorithm>

namespace cleave::cache {

std::optional<int> StateStore::take() {
  if (available() == 0) return std::nullopt;
  if (pool_.available() == 0) forget(kept_.front().page);
  return pool_.take();
}

void StateStore::keep(int page, int state_slot) {
  forget(page);
  kept_.push_back({page, state_slot});
  if (std::ssize(kept_) > max_snapshots_) forget(kept_.front().page);
}

std::optional<int> StateStore::find(int page) {
  const auto found = std::ranges::find(kept_, page, &Kept::page);
  if (found == kept_.end()) return std::nullopt;
  kept_.splice(kept_.end(), kept_, found);
  return found->state_slot;
}

void StateStore::forget(int page) {
  const auto found = std::ranges::find(kept_, page, &Kept::page);
  if (found == kept_.end()) return;
  pool_.give_back(found->state_slot);
  kept_.erase(found);
}

}  // namespace cleave::cache
