#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "control/readiness.hpp"
#include "placement/moves.hpp"

namespace cleave::control {

/// Moves experts to the FFN ranks that join, and off those that leave, while the cluster serves.
///
///   idle --load--> loading --switch--> draining --drop--> idle
///
/// - Load: each FFN rank is to hold its experts of both placements. Attention routes by the old one.
/// - Switch: once the takers have theirs, the attention ranks route by the new one.
/// - Drain: each of those says when no reply is owed under the old one.
/// - Drop: the FFN ranks are to hold only their new experts.
///
/// So every rank always holds what any other may route to it, and a rank that starts in any phase simply gets
/// its role's placement. If a party changes before the switch, the move is called off and planned again.
class ExpertMover {
 public:
  /// A rank that can take no experts, and why.
  struct Refusal {
    protocol::RankId rank = 0;
    std::string cause;
  };

  ExpertMover(const ClusterPlan& plan, Membership& membership, const Readiness& readiness, Timers& timers,
              Outbox& outbox)
      : plan_(plan), membership_(membership), readiness_(readiness), timers_(timers), outbox_(outbox) {}

  /// Call it before links are opened, so that a rank has the placement before it has any peer.
  /// A cluster that `is_stopping` moves only experts that have lost their rank.
  void reconcile(const Settings& settings, bool is_stopping);
  /// Leaves a rank out of moves, until it restarts or a host is lost.
  void refuse(const RankSlot& slot, std::string cause);
  std::vector<Refusal> take_refusals() { return std::exchange(refusals_, {}); }

  bool is_loading() const { return phase_ == Phase::loading; }
  /// Whether a host that leaves must stay for the move.
  bool needs(HostId host) const;

 private:
  enum class Phase { idle, loading, draining };

  /// Without their room, which changes as they take experts.
  std::vector<placement::Party> find_parties(bool is_stopping) const;
  void load(const Settings& settings);
  void switch_when_loaded();
  void drop();
  bool has_placed(const RankSlot& slot) const;
  bool takes_experts(const RankSlot& slot) const;

  const ClusterPlan& plan_;
  Membership& membership_;
  const Readiness& readiness_;
  Timers& timers_;
  Outbox& outbox_;

  Phase phase_ = Phase::idle;
  std::vector<placement::Party> parties_;  // of the last move that was planned, even if nothing could move
  placement::Placement target_;
  std::vector<std::int64_t> target_bytes_;  // by partition
  double began_at_ = 0;
  std::vector<Refusal> refusals_;
};

}  // namespace cleave::control
