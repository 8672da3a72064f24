#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "control/membership.hpp"
#include "simulation/process.hpp"

namespace cleave::simulation {

class FakeHost;

/// The front end, as its hosts see it.
class Switchboard {
 public:
  virtual ~Switchboard() = default;
  virtual control::HostId next_id() = 0;
  virtual void admit(control::HostId id, FakeHost& host, const protocol::Offer& offer) = 0;
  virtual void hear(control::HostId id, const protocol::HostMessage& message) = 0;
  virtual void hear_close(control::HostId id) = 0;
  virtual void add_host(protocol::Role role, int ranks, int machine) = 0;
};

/// One command, with its processes and its connection. Like a real one it calls again when it has lost the
/// front end, and keeps its FFN ranks meanwhile. One that has gone is replaced, unless it had only come for a
/// share of the experts.
class FakeHost {
 public:
  /// With no ranks, it is the front end's own.
  FakeHost(World& world, Switchboard& front_end, protocol::Role role, int ranks, int machine, int serial);

  protocol::HostFacts facts() const { return offer_.host; }
  /// No message is a hang-up.
  void post(control::HostId connection, std::optional<protocol::HostMessage> message);
  bool is_settled() const { return has_gone_ || (connection_ && !is_cut_ && !is_leaving_); }
  std::vector<const Process*> live_processes() const;

 private:
  void call();
  void send(const protocol::HostMessage& message);
  void obey(const protocol::HostMessage& message);
  void start(const protocol::Assignment& assignment);
  void hear(Process& process, const protocol::Report& report);
  void suffer(Fault fault);
  void lose_front_end();
  void go();

  World& world_;
  Switchboard& front_end_;
  protocol::Offer offer_;
  int machine_;
  Pipe inward_, outward_;
  std::optional<control::HostId> connection_;
  bool is_cut_ = false;
  bool is_leaving_ = false;
  bool has_gone_ = false;

  std::list<Process> processes_;  // dead ones too, as events point to them
  std::map<protocol::RankId, Process*> assigned_;
  std::multimap<int, Process*> spares_;        // by partition
  std::map<const Process*, int> stale_loads_;  // -1 once it has answered its last assignment
};

}  // namespace cleave::simulation
