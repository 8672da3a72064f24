#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "exchange/held_experts.hpp"

// Resident experts are copies of FFN ranks' experts, which an attention rank keeps in what is left of its GPU
// and runs itself. The Placement does not know of them, so any of them can be dropped between two steps.
namespace cleave::exchange {

/// How many experts of each layer fit in `budget_bytes`, spread evenly. Shared experts are left out.
std::vector<int> resident_slots(const std::vector<placement::ExpertLayer>& layers,
                                const placement::ExpertBytes& bytes, std::int64_t budget_bytes);

/// Counts a rank's recent routes, and says which experts should be resident. Each layer's number is fixed.
/// A hash-routed layer is not counted, and keeps its first experts: its residents would reveal the tokens.
class ResidentExperts {
 public:
  struct Swap {
    int layer = 0;
    int cold = 0;  // goes out
    int hot = 0;
  };

  /// `held` has the first `slots` experts of each layer. Without `slots`, nothing is counted.
  ResidentExperts(const std::vector<placement::ExpertLayer>& layers, std::span<const int> slots,
                  HeldExperts& held);

  void count(int layer, std::span<const int> experts);
  /// For a layer that is wholly on this rank, whose routes need not come to the host.
  void count_tokens(int layer, int tokens);
  /// The routes that residents have served since the last call.
  std::int64_t take_served_routes() { return std::exchange(served_routes_, 0); }

  /// Whether some counted layer is only partly resident.
  bool can_swap() const;
  /// The swap that gains most, unless chance could explain every gain.
  std::optional<Swap> best_swap() const;
  void evict(const Swap& swap) { held_.put(swap.layer, swap.cold, {}); }
  void admit(const Swap& swap, Expert weights) { held_.put(swap.layer, swap.hot, std::move(weights)); }

 private:
  struct Layer {
    int slots = 0;
    int routes_per_token = 0;
    std::vector<int> routes;  // by expert, halved now and then
    int routes_since_halving = 0;
  };

  HeldExperts& held_;
  std::vector<Layer> layers_;  // one that is not counted is empty
  std::int64_t served_routes_ = 0;
};

}  // namespace cleave::exchange
