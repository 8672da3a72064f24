#pragma once

#include <string>
#include <vector>

#include "control/link_manager.hpp"
#include "engine/engine.hpp"

namespace cleave::control {

/// Read-only questions about the ranks and their links: can the cluster serve, and if not, what is missing?
class Readiness {
 public:
  Readiness(const ClusterPlan& plan, const Membership& membership, const Timers& timers,
            const LinkManager& links)
      : plan_(plan), membership_(membership), timers_(timers), links_(links) {}

  /// Whether a rank is linked to every loaded rank that it needs.
  bool is_connected(const RankSlot& slot) const;
  /// Whether a replica reaches every expert, using only the ranks that pass `filter`.
  bool can_serve(int replica, const SlotFilter& filter) const;
  /// Whether all the ranks of some replica pass `filter`.
  bool has_replica(const SlotFilter& filter) const;
  /// Whether a rank is starting that would supply something that is missing.
  bool is_recovering() const;
  /// Whether something will stay missing until a new host joins.
  bool needs_new_host() const;

  /// "ffn rank 1 to join", or "attention ranks 0-1 to load". Empty if no rank is missing.
  std::string awaited() const;
  /// The same, with its effect and its cause.
  std::string describe_outage() const;
  /// The ranks that have been given up, and why. Empty if there are none.
  std::string describe_given_up() const;
  RankStatus status_of(const RankSlot& slot, bool is_available) const;

 private:
  const char* state_of(const RankSlot& slot, bool is_available) const;

  const ClusterPlan& plan_;
  const Membership& membership_;
  const Timers& timers_;
  const LinkManager& links_;
};

}  // namespace cleave::control
