#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/model.hpp"
#include "ranks/generation.hpp"
#include "ranks/settings.hpp"
#include "simulation/timeline.hpp"

namespace cleave::simulation {

struct Visit {
  GenerationRequest request;
  int replica = 0;
  int arrival = 0;
  std::optional<int> patience;  // the ticks after which it is cancelled
};

/// A model, a cluster and its traffic.
struct Scenario {
  Scenario(Dice& dice, const Device& device);

  /// For the report of a failure.
  std::string describe() const;

  Config config;
  std::unique_ptr<const Architecture> architecture;
  Settings settings;
  int replicas = 1;
  int shards = 1;
  std::int64_t peer_slot_bytes = 0;
  std::int64_t slot_bytes = 0;
  double unit_cost = 0;
  std::vector<Visit> visits;  // by request id
};

}  // namespace cleave::simulation
