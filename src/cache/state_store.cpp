#include "cache/state_store.hpp"

#include <algorithm>

namespace cleave::cache {

std::optional<int> StateStore::take() {
  if (available() == 0) return std::nullopt;
  if (pool_.available() == 0) forget(snapshots_.front().page);
  return pool_.take();
}

void StateStore::keep(int page, int state_slot) {
  forget(page);
  snapshots_.push_back({page, state_slot});
  if (std::ssize(snapshots_) > max_snapshots_) forget(snapshots_.front().page);
}

std::optional<int> StateStore::find(int page) {
  const auto found = std::ranges::find(snapshots_, page, &Snapshot::page);
  if (found == snapshots_.end()) return std::nullopt;
  snapshots_.splice(snapshots_.end(), snapshots_, found);
  return found->state_slot;
}

void StateStore::forget(int page) {
  const auto found = std::ranges::find(snapshots_, page, &Snapshot::page);
  if (found == snapshots_.end()) return;
  pool_.give_back(found->state_slot);
  snapshots_.erase(found);
}

}  // namespace cleave::cache
