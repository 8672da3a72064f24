#pragma once

#include <list>
#include <optional>

#include "cache/number_pool.hpp"

namespace cleave::cache {

/// An order to copy a sequence's state slot as it stands at a position, before that token.
struct StateSnapshot {
  int position = 0;
  int from = 0;
  int to = 0;
};

/// The state slots of running sequences, and a bounded number of snapshots, each kept under the page that it
/// ends. Running sequences come first.
class StateStore {
 public:
  StateStore(int capacity, int max_snapshots) : pool_(capacity), max_snapshots_(max_snapshots) {}

  int available() const { return pool_.available() + static_cast<int>(kept_.size()); }

  /// Gives up the least recently used snapshot if it must.
  std::optional<int> take();
  void give_back(int state_slot) { pool_.give_back(state_slot); }

  /// Makes a state slot that was taken the snapshot at the end of `page`.
  void keep(int page, int state_slot);
  /// Counts as a use.
  std::optional<int> find(int page);
  void forget(int page);

 private:
  struct Kept {
    int page;
    int state_slot;
  };

  NumberPool pool_;
  int max_snapshots_;
  std::list<Kept> kept_;  // least recently used first
};

}  // namespace cleave::cache
