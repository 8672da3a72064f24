#include "exchange/placement.hpp"

#include <cstdint>

namespace cleave {

Placement::Placement(const std::vector<ExpertLayer>& layers, int ffn_ranks) : ffn_ranks_(ffn_ranks) {
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    std::vector<int>& holders = holders_.emplace_back(layers[layer].experts, attention_holder());
    if (ffn_ranks == 0 || layers[layer].stays_on_attention) continue;
    // Equal runs of experts, turned by one rank at each layer so that uneven shares even out.
    for (std::int64_t expert = 0; expert < std::ssize(holders); ++expert) {
      holders[expert] = static_cast<int>((expert * ffn_ranks / std::ssize(holders) + layer) % ffn_ranks);
    }
  }
}

bool Placement::holds(int holder, int layer, int expert) const {
  return layer >= 0 && layer < layers() && expert >= 0 && expert < std::ssize(holders_[layer]) &&
         holders_[layer][expert] == holder;
}

HeldExperts::HeldExperts(const Placement& placement, int holder,
                         const std::function<Expert(int, int)>& load) {
  for (int layer = 0; layer < placement.layers(); ++layer) {
    std::vector<Expert>& experts = layers_.emplace_back(placement.holders(layer).size());
    for (int expert = 0; expert < std::ssize(experts); ++expert) {
      if (placement.holds(holder, layer, expert)) experts[expert] = load(layer, expert);
    }
  }
}

}  // namespace cleave
