#include "exchange/placement.hpp"

namespace cleave {

HeldExperts::HeldExperts(const Placement& placement, int holder, const std::function<Expert(int, int)>& load) {
  for (int layer = 0; layer < std::ssize(placement.layers()); ++layer) {
    std::vector<Expert>& experts = layers_.emplace_back(placement.layers()[layer].experts);
    for (int expert = 0; expert < std::ssize(experts); ++expert) {
      if (placement.holder(layer, expert) == holder) experts[expert] = load(layer, expert);
    }
  }
}

const Expert* HeldExperts::find(int layer, int expert) const {
  if (layer < 0 || layer >= std::ssize(layers_) || expert < 0 || expert >= std::ssize(layers_[layer])) {
    return nullptr;
  }
  return layers_[layer][expert].gate ? &layers_[layer][expert] : nullptr;
}

}  // namespace cleave
