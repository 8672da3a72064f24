#pragma once

#include <string>
#include <vector>

#include "control/link_manager.hpp"
#include "engine/engine.hpp"

namespace cleave::control {

/// What the slots and the links add up to.
class Readiness {
 public:
  Readiness(const planning::ClusterPlan& plan, const Membership& membership, const Timers& timers,
            const LinkManager& links)
      : plan_(plan), membership_(membership), timers_(timers), links_(links) {}

  /// It has a link with every loaded rank that it needs one with.
  bool is_connected(const RankSlot& slot) const;
  /// Whether a replica reaches every expert, using only the ranks that pass the test.
  bool can_serve(int replica, const SlotFilter& counts) const;
  /// A rank is on its way that would supply something that is missing.
  bool is_mending() const;
  /// Without a new host, something will always be missing.
  bool needs_new_host() const;

  /// "ffn rank 1 to join", or "attention ranks 0-1 to load". Empty if no rank is missing.
  std::string awaited() const;
  /// The same, with what follows from it and how it came about.
  std::string describe_lack() const;
  /// The ranks that have been given up, and why. Empty if there are none.
  std::string describe_defeat() const;
  RankStatus status_of(const RankSlot& slot, bool is_fit) const;

 private:
  bool has_replica(const SlotFilter& counts) const;
  const char* state_of(const RankSlot& slot, bool is_fit) const;

  const planning::ClusterPlan& plan_;
  const Membership& membership_;
  const Timers& timers_;
  const LinkManager& links_;
};

}  // namespace cleave::control
