#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "control/expert_mover.hpp"
#include "control/rank_supervisor.hpp"
#include "control/readiness.hpp"
#include "control/weight_ledger.hpp"

namespace cleave::control {

/// The control plane: every decision about hosts, ranks, links and requests. It does no I/O and has no clock.
/// Its caller feeds it messages and time, and sends what it puts in its outbox, so a simulation runs the real
/// thing.
class Coordinator {
 public:
  /// Sees every report of a running rank.
  using Observer = std::function<void(const RankSlot&, const protocol::Report&)>;

  Coordinator(const ClusterPlan& plan, const protocol::HostFacts& own_host, std::string secret,
              Observer observer = {}, WeightLedger::ReferenceHasher reference = {});

  /// Admits or refuses a new host, now or once it is clear which host it replaces. `front_end_ip` is where it
  /// reached us.
  void admit(HostId id, const protocol::Offer& offer, const std::string& front_end_ip);
  void refuse(HostId host, const protocol::Offer& offer, const std::string& cause);
  /// An invalid message removes its sender, be that a rank or a host, and harms nobody else.
  void handle(HostId host, const protocol::HostMessage& message);
  void lose_host(HostId host, const std::string& cause);
  void elapse(double seconds);
  /// Reconciles the cluster with all that has happened. Throws if it cannot start, or can never serve again.
  void advance();
  std::vector<Outbox::Envelope> take_outgoing() { return outbox_.take(); }
  /// The longest that `advance` may be put off if nothing happens.
  double seconds_to_next_deadline() const { return timers_.seconds_to_reconcile(); }

  OpenRequests& requests() { return requests_; }
  /// From now on, requests are not kept waiting for hosts that may never come.
  void drain() {
    is_draining_ = true;
    timers_.reconcile_soon();
  }
  /// Whether a replica that can still work has yet to fill its disk cache.
  bool is_saving() const;
  void poll_ranks();
  /// Whether every rank in service has answered the last poll.
  bool is_up_to_date() const;

  const Membership& membership() const { return membership_; }
  bool has_started() const { return has_started_; }
  bool is_ready() const;
  std::string awaited() const { return is_ready() ? "" : readiness_.describe_outage(); }
  /// Each replica's, once started.
  protocol::CacheSize cache_size() const { return cache_size_; }
  std::vector<RankStatus> ranks() const;
  EngineStats stats() const;

 private:
  struct Replica {
    bool is_available = false;
    std::optional<double> unavailable_since;  // while another replica is available
  };

  struct JoinRequest {
    HostId id = 0;
    protocol::Offer offer;
    std::string front_end_ip;
    double since = 0;
  };

  void admit_pending_joins();
  bool waits_for_start(const JoinRequest& join) const;
  bool must_wait(const JoinRequest& join) const;
  void admit_host(const JoinRequest& join);
  void dismiss(HostId host, const std::string& shutdown_cause, const std::string& cause);
  void locate_host(HostId id, const protocol::ProbeResult& result);

  void handle_report(const RankSlot& slot, std::string_view message);
  void on(const RankSlot& /*slot*/, protocol::Heartbeat /*heartbeat*/) {}
  void on(const RankSlot& slot, protocol::Endpoints endpoints);
  void on(const RankSlot& slot, protocol::Loaded loaded);
  void on(const RankSlot& slot, protocol::LateWeights late);
  void on(const RankSlot& slot, protocol::Placed placed);
  void on(const RankSlot& slot, const protocol::LinkEvent& event) { links_.handle(slot, event); }
  void on(const RankSlot& slot, const protocol::Status& status);
  void on(const RankSlot& slot, protocol::Updates updates);
  void on(const RankSlot& /*slot*/, protocol::Leaving /*leaving*/) { timers_.reconcile_soon(); }
  void on(const RankSlot& slot, protocol::Unsaved unsaved);
  void on(const RankSlot& slot, const protocol::Failure& failure);
  void on(const RankSlot& slot, const protocol::Ended& ended) { supervisor_.on_exit(slot, ended.how); }
  /// Returns whether the rank may stay.
  bool check_weights(const RankSlot& slot, const protocol::Loaded& loaded);
  void poll(const RankSlot& slot);

  void reconcile();
  void reconcile_experts();
  void reconcile_hosts();
  void reconcile_ranks();
  void reconcile_deployment();
  void check_fabric() const;
  void reconcile_links();
  void reconcile_replicas();
  void reconcile_start();
  void reconcile_outage();
  bool is_needed(HostId host) const;
  bool has_unsaved_entries(const RankSlot& slot) const;

  ClusterPlan plan_;  // deployment may drop its drafter
  Observer observer_;
  Timers timers_;
  Outbox outbox_;
  Membership membership_;
  LinkManager links_;
  OpenRequests requests_;
  RankSupervisor supervisor_;
  Readiness readiness_;
  ExpertMover mover_;
  WeightLedger weights_;

  std::optional<Settings> settings_;  // once deployed
  std::vector<JoinRequest> pending_joins_;
  std::vector<Replica> replicas_;
  protocol::CacheSize cache_size_;
  EngineStats stats_;
  std::string fatal_cause_;
  double polled_at_ = 0;
  bool has_own_ip_ = false;
  bool has_started_ = false;
  bool is_draining_ = false;
  bool is_in_outage_ = false;
  bool holds_new_requests_ = false;
};

}  // namespace cleave::control
