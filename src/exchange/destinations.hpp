#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "exchange/held_experts.hpp"
#include "transport/link.hpp"

namespace cleave::exchange {

/// Where an attention rank can send rows: to itself, and to the FFN ranks that it has links with. They are
/// numbered densely, and a number that is freed is reused.
class Destinations {
 public:
  static constexpr int kLocal = 0;

  Destinations(const placement::Placement& placement, const HeldExperts& local)
      : placement_(placement), local_(local), ranks_(1) {}

  int size() const { return static_cast<int>(ranks_.size()); }
  /// Null for kLocal, and for a number that is not in use.
  transport::Link* link(int destination) const { return ranks_[destination].link.get(); }
  /// `holder` says which experts the rank has. It may be a partition that only a later placement knows.
  void add(int holder, std::shared_ptr<transport::Link> link, bool shares_cores = false);
  /// Whether the rank takes turns with this one on the same cores.
  bool shares_cores(int destination) const { return ranks_[destination].shares_cores; }
  void keep_as_last_resort(const transport::Link& link);
  void remove(int destination);

  /// Chooses a destination for each expert that has routes: this rank if it has the weights, and otherwise so
  /// that all have about as much to do. False if one has no holder within reach.
  bool choose(int layer, std::span<const int> routes_to_expert, std::vector<int>& destination_of_expert);

 private:
  struct Rank {
    std::shared_ptr<transport::Link> link;
    bool shares_cores = false;
    bool is_last_resort = false;
    std::int64_t load = 0;  // in the current choice
  };

  const placement::Placement& placement_;
  const HeldExperts& local_;
  std::vector<Rank> ranks_;  // by destination
  std::vector<std::vector<int>> of_partition_;
  std::int64_t choices_ = 0;
};

}  // namespace cleave::exchange
