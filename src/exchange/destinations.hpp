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

  Destinations(const placement::Placement& placement, const HeldExperts& local);

  int size() const { return static_cast<int>(links_.size()); }
  /// Null for kLocal, and for a number that is not in use.
  transport::Link* link(int destination) const { return links_[destination].get(); }
  /// `holder` says which experts the rank has.
  void add(int holder, std::shared_ptr<transport::Link> link, bool shares_cores = false);
  /// Whether the rank takes turns with this one on the same cores.
  bool shares_cores(int destination) const { return shares_cores_[destination]; }
  void remove(int destination);

  /// Chooses a destination for each expert that has routes: this rank if it has the weights, and otherwise so
  /// that all have about as much to do. False if one has no holder within reach.
  bool choose(int layer, std::span<const int> routes_to_expert, std::vector<int>& destination_of_expert);

 private:
  const placement::Placement& placement_;
  const HeldExperts& local_;
  std::vector<std::shared_ptr<transport::Link>> links_;
  std::vector<bool> shares_cores_;
  std::vector<std::vector<int>> of_holder_;
  std::vector<std::int64_t> loads_;
  std::int64_t choices_ = 0;
};

}  // namespace cleave::exchange
