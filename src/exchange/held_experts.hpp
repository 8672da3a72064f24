#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "placement/placement.hpp"
#include "tensor/weight.hpp"

namespace cleave::exchange {

/// The weights of the experts that one rank, their holder, runs.
class HeldExperts {
 public:
  /// Calls `load(layer, expert)` for this holder's experts, and for the first `resident_slots` of each layer.
  HeldExperts(const placement::Placement& placement, int holder, const std::function<Expert(int, int)>& load,
              std::span<const int> resident_slots = {});

  /// Those that others hold are empty.
  std::span<const Expert> layer(int index) const { return layers_[index]; }
  /// All numbers past the routed experts mean the shared one.
  const Expert& at(int layer, int expert) const {
    return layers_[layer][std::min<std::size_t>(expert, layers_[layer].size() - 1)];
  }
  bool has(int layer, int expert) const { return at(layer, expert).up != nullptr; }
  void put(int layer, int expert, Expert weights) { layers_[layer][expert] = std::move(weights); }

 private:
  std::vector<std::vector<Expert>> layers_;
};

}  // namespace cleave::exchange
