#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "ranks/expert_store.hpp"
#include "ranks/rank.hpp"
#include "simulation/fake_channel.hpp"
#include "simulation/faults.hpp"
#include "simulation/scenario.hpp"

namespace cleave::simulation {

/// What all processes of a simulation share.
struct World {
  const Scenario& scenario;
  const checkpoint::Checkpoint& checkpoint;
  Device& device;
  Dice& dice;
  Timeline& timeline;
  Faults& faults;
  std::map<transport::LinkKey, std::shared_ptr<FakeChannel>> unclaimed_ends;
};

/// A real rank, with fakes of all that surrounds it in its process. Like the real loop it sleeps after an
/// idle step. It can die in the middle of anything that it does, or stall there: what it then does is held
/// back until it wakes.
class Process final : public ranks::FrontEnd,
                      public ranks::Network,
                      public ranks::ExpertLoader,
                      public FakeChannel::Owner {
 public:
  struct Host {
    std::function<void(Process&, const protocol::Report&)> hear;
    std::function<void(Fault)> suffer;
  };

  Process(World& world, protocol::Assignment assignment, Host host);

  const protocol::Assignment& assignment() const { return assignment_; }
  bool is_alive() const { return is_alive_; }
  const ranks::Rank* rank() const { return rank_.get(); }
  void post(protocol::Command command);
  void kill();

  std::optional<protocol::Command> receive() override;
  void send(const protocol::Report& report) override;
  void listen(const std::string& ucx_ip) override { ucx_ip_ = ucx_ip; }
  protocol::Endpoints endpoints() const override;
  std::shared_ptr<transport::Channel> open(const protocol::Connect& order) override;
  std::future<Batch> load(int layer, std::vector<int> experts) override;

 private:
  struct Death {};

  void wake() override;
  void act(Timeline::Event effect) override;
  void before_publishing(FakeChannel& channel, std::vector<std::byte>& message) override;
  void before_receiving(FakeChannel& channel, std::span<const std::byte> message) override;

  /// Runs `code` soon, or once it has woken, unless it dies first.
  void run_soon(int usual_ticks, const Timeline::Event& code);
  void run(const Timeline::Event& code);
  void build();
  void step();
  /// Returns the fault that is due here, unless it has dealt with it.
  Fault pass(Moment moment);
  void stall(int ticks);
  void die();

  World& world_;
  protocol::Assignment assignment_;
  Host host_;
  int ticks_per_step_;
  std::string ucx_ip_;
  std::deque<protocol::Command> inbox_;
  std::unique_ptr<ranks::Rank> rank_;
  bool is_alive_ = true;
  bool is_awake_ = false;
  double alarm_at_ = 0;  // a rank's clock counts ticks
  int stalls_ = 0;
  std::vector<Timeline::Event> held_back_;
  std::set<RequestId> deadly_tickets_;
  bool has_deadly_rows_ = false;
};

}  // namespace cleave::simulation
