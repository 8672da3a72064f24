#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "control/rank_supervisor.hpp"
#include "control/readiness.hpp"
#include "control/weight_ledger.hpp"

namespace cleave::control {

/// All that the front end decides about hosts, ranks, links and requests. It has no socket, process or clock:
/// it is told what has happened, and answers with mail. So a simulation runs the real thing.
class Coordinator {
 public:
  /// Hears every report of a rank that is in service.
  using Observer = std::function<void(const RankSlot&, const protocol::Report&)>;

  Coordinator(const planning::ClusterPlan& plan, const protocol::HostFacts& own_host, std::string secret,
              Observer observer = {}, WeightLedger::Arbiter arbiter = {});

  /// Takes a new host or refuses it, now or once it is clear whom it replaces. `front_end_ip` is where it
  /// reached us.
  void admit(HostId id, const protocol::Offer& offer, const std::string& front_end_ip);
  void refuse(HostId host, const protocol::Offer& offer, const std::string& cause);
  /// What makes no sense costs its sender its place, be that a rank or a host.
  void hear(HostId host, const protocol::HostMessage& message);
  void lose_host(HostId host, const std::string& cause);
  void elapse(double seconds);
  /// Acts on all that it has been told. Throws if the cluster cannot start, or can never serve again.
  void advance();
  std::vector<Outbox::Envelope> take_outgoing() { return outbox_.take(); }
  /// The longest that `advance` may be put off if nothing happens.
  double seconds_to_spare() const { return timers_.seconds_to_review(); }

  OpenRequests& requests() { return requests_; }
  /// From now on, requests are not kept waiting for hosts that may never come.
  void drain() {
    is_draining_ = true;
    timers_.review_soon();
  }
  void poll_ranks();
  /// Whether every rank in service has answered the last poll.
  bool is_up_to_date() const;

  const Membership& membership() const { return membership_; }
  bool has_started() const { return has_started_; }
  bool is_ready() const;
  std::string awaited() const { return is_ready() ? "" : readiness_.describe_lack(); }
  /// Each replica's, once started.
  protocol::CacheSize cache_size() const { return cache_size_; }
  std::vector<RankStatus> ranks() const;
  EngineStats stats() const;

 private:
  struct Replica {
    bool is_fit = false;
    std::optional<double> passed_over_since;  // while it is not fit and another is
  };

  struct Applicant {
    HostId id = 0;
    protocol::Offer offer;
    std::string front_end_ip;
    double since = 0;
  };

  void admit_applicants();
  bool must_wait(const Applicant& applicant) const;
  void admit_host(const Applicant& applicant);
  void send_off(HostId host, const std::string& shutdown_cause, const std::string& cause);
  void place_host(HostId id, const protocol::ProbeResult& result);
  void note_life(HostId host);
  void hear_rank(RankSlot& slot, std::string_view message);
  void on(RankSlot& /*slot*/, protocol::Heartbeat /*heartbeat*/) {}
  void on(RankSlot& slot, protocol::Endpoints endpoints);
  void on(RankSlot& slot, protocol::Loaded loaded);
  void on(RankSlot& slot, protocol::LateWeights late);
  void on(RankSlot& slot, const protocol::LinkEvent& news) { links_.hear(slot, news); }
  void on(RankSlot& slot, const protocol::Status& status);
  void on(RankSlot& slot, protocol::Updates updates);
  void on(RankSlot& slot, protocol::Leaving leaving);
  void on(RankSlot& slot, const protocol::Failure& failure);
  void on(RankSlot& slot, const protocol::Ended& ended) { supervisor_.on_exit(slot, ended.how); }
  /// Returns whether the rank may stay.
  bool check_weights(RankSlot& slot);
  void poll(const RankSlot& slot);

  void review();
  void review_hosts();
  void review_ranks();
  void review_fabric() const;
  void review_links();
  void review_replicas();
  void review_start();
  void review_outage();
  bool is_needed(HostId host) const;

  const planning::ClusterPlan& plan_;
  Observer observer_;
  Timers timers_;
  Outbox outbox_;
  Membership membership_;
  LinkManager links_;
  OpenRequests requests_;
  RankSupervisor supervisor_;
  Readiness readiness_;
  WeightLedger weights_;

  std::optional<protocol::Settings> settings_;  // once the first hosts have gathered
  std::vector<Applicant> applicants_;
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
