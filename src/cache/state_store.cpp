#include "cache/state_store.hpp"

#include <algorithm>

namespace cleave::cache {

int StateStore::max_unproven() const { return std::min(available(), max_snapshots_) / 4; }

bool StateStore::forget_oldest_unproven() {
  const auto oldest = std::ranges::find_if(
      snapshots_, [this](const Snapshot& snapshot) { return unproven_.contains(snapshot.state_slot); });
  if (oldest == snapshots_.end()) return false;
  forget(oldest->page);
  return true;
}

std::optional<int> StateStore::take() {
  if (available() == 0) return std::nullopt;
  if (pool_.available() == 0 && std::ssize(unproven_) > max_unproven()) forget_oldest_unproven();
  if (pool_.available() == 0) forget(snapshots_.front().page);
  return pool_.take();
}

std::optional<int> StateStore::take_unproven() {
  if (std::ssize(unproven_) >= max_unproven() && !forget_oldest_unproven()) return std::nullopt;
  const std::optional<int> state_slot = take();
  if (state_slot) unproven_.insert(*state_slot);
  return state_slot;
}

void StateStore::give_back(int state_slot) {
  unproven_.erase(state_slot);
  pool_.give_back(state_slot);
}

void StateStore::keep(int page, int state_slot) {
  forget(page);
  snapshots_.push_back({page, state_slot});
  if (std::ssize(snapshots_) > max_snapshots_) forget(snapshots_.front().page);
}

std::optional<int> StateStore::find(int page) const {
  const auto found = std::ranges::find(snapshots_, page, &Snapshot::page);
  return found == snapshots_.end() ? std::nullopt : std::optional(found->state_slot);
}

std::optional<int> StateStore::use(int page) {
  const auto found = std::ranges::find(snapshots_, page, &Snapshot::page);
  if (found == snapshots_.end()) return std::nullopt;
  snapshots_.splice(snapshots_.end(), snapshots_, found);
  unproven_.erase(found->state_slot);
  return found->state_slot;
}

void StateStore::forget(int page) {
  const auto found = std::ranges::find(snapshots_, page, &Snapshot::page);
  if (found == snapshots_.end()) return;
  give_back(found->state_slot);
  snapshots_.erase(found);
}

}  // namespace cleave::cache
