#pragma once

#include <list>
#include <optional>
#include <set>

#include "cache/number_pool.hpp"

namespace cleave::cache {

/// An order to copy a sequence's recurrent state, as it is before the token at `position`, between two slots.
struct StateSnapshot {
  int position = 0;
  int from = 0;
  int to = 0;
};

/// Allocates state slots to running sequences and to a bounded number of state snapshots. A snapshot is kept
/// under the page at whose end it was taken.
class StateStore {
 public:
  StateStore(int capacity, int max_snapshots) : pool_(capacity), max_snapshots_(max_snapshots) {}

  int available() const { return pool_.available() + static_cast<int>(snapshots_.size()); }

  /// Evicts the least recently used snapshot if no slot is free.
  std::optional<int> take();
  /// For a snapshot that is only taken in case. Until they are used, those get a quarter of the slots that no
  /// sequence holds, so that one long prompt cannot push out every conversation's.
  std::optional<int> take_unproven();
  void give_back(int state_slot);

  /// Keeps a slot from `take` as the snapshot of `page`.
  void keep(int page, int state_slot);
  /// The slot of the page's snapshot.
  std::optional<int> find(int page) const;
  /// The same, and it becomes the most recently used.
  std::optional<int> use(int page);
  void forget(int page);

 private:
  struct Snapshot {
    int page;
    int state_slot;
  };

  int max_unproven() const;
  bool forget_oldest_unproven();

  NumberPool pool_;
  int max_snapshots_;
  std::set<int> unproven_;         // slots
  std::list<Snapshot> snapshots_;  // least recently used first
};

}  // namespace cleave::cache
