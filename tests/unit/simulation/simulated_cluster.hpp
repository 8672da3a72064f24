#pragma once

#include <list>
#include <map>
#include <vector>

#include "control/coordinator.hpp"
#include "simulation/fake_host.hpp"
#include "simulation/solo.hpp"

namespace cleave::simulation {

/// The real coordinator, with fake hosts around real ranks, and the clients of a scenario.
class SimulatedCluster final : public Switchboard {
 public:
  explicit SimulatedCluster(World& world);

  /// Until every request has ended, the faults have stopped, and the cluster is whole again.
  Replies run();
  /// Throws unless every rank is as it was before the first request, and there are no others.
  void check_nothing_is_left() const;

  control::HostId next_id() override { return ++last_id_; }
  void admit(control::HostId id, FakeHost& host, const protocol::Offer& offer) override;
  void hear(control::HostId id, const protocol::HostMessage& message) override;
  void hear_close(control::HostId id) override;
  void add_host(protocol::Role role, int ranks, int machine) override;

 private:
  /// Lets the coordinator catch up with the time, tells it something, and carries out what it decides.
  void tell(const Timeline::Event& news);
  void ask(int visit);
  void hear_reply(int visit, const GenerationUpdate& update);
  bool is_whole() const;

  World& world_;
  std::list<FakeHost> hosts_;
  control::Coordinator coordinator_;
  std::map<control::HostId, FakeHost*> connections_;
  control::HostId last_id_ = control::kOwnHost;
  std::int64_t told_at_ = 0;
  std::int64_t alarm_at_ = 0;

  Replies replies_;
  std::vector<RequestId> ids_;  // by visit
  RequestId last_request_ = 0;
  std::set<int> unfinished_;
};

}  // namespace cleave::simulation
