#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "planning/cluster_plan.hpp"
#include "protocol/messages.hpp"
#include "simulation/timeline.hpp"

namespace cleave::simulation {

/// Each visit's updates, joined into one.
using Replies = std::map<RequestId, GenerationUpdate>;

struct Visit {
  GenerationRequest request;
  int arrival = 0;
  std::optional<int> patience;  // the ticks after which it is cancelled
};

/// A command other than the front end's.
struct Guest {
  protocol::Role role = protocol::Role::ffn;
  int ranks = 0;
  int machine = 0;
};

/// A model, a cluster and its traffic.
struct Scenario {
  Scenario(Dice& dice, const Device& device);

  /// Before `speculate`: all come at once, and soon need a page that another has.
  void crowd(Dice& dice);
  /// Deals the shards of a replica to hosts one by one, with uneven shares, and lets FFN hosts come and go.
  void spread(Dice& dice, const Device& device);
  /// Turns drafts on, and gives most requests a prediction that is their reply with some edits.
  void speculate(Dice& dice, const Device& device, const Replies& replies);
  /// For the report of a failure.
  std::string describe() const;
  bool is_deadly(const GenerationRequest& request) const {
    return victim && request.sampling.seed == kDeadlySeed;
  }

  static constexpr std::uint64_t kDeadlySeed = 1 << 20;

  checkpoint::Config config;
  std::unique_ptr<const models::Architecture> architecture;
  std::unique_ptr<checkpoint::Checkpoint> checkpoint;
  planning::ClusterPlan plan;
  std::vector<Guest> hosts;
  std::int64_t peer_slot_bytes = 0;
  std::int64_t slot_bytes = 0;
  double unit_cost = 0;
  std::vector<Visit> visits;
  int faults = 0;
  bool is_elastic = false;
  std::optional<protocol::Role> victim;  // whose ranks die of the first visit

 private:
  /// Sizes the cache and the weights for the plan's settings.
  void complete_plan(const Device& device);

  int pages_ = 0;
  int state_slots_ = 0;
};

}  // namespace cleave::simulation
