#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "tensor/device.hpp"

namespace cleave {

/// What the exchange knows of a layer's FFN. A dense one is a few experts that every token chooses.
struct ExpertLayer {
  int experts = 0;
  int routes_per_token = 0;
  bool stays_on_attention = false;
};

/// Who holds each expert. A rank may hold none.
class Placement {
 public:
  /// The holder that is the attention rank itself. FFN ranks count from 0.
  static constexpr int kAttention = -1;

  Placement(std::vector<ExpertLayer> layers, int ffn_ranks) : layers_(std::move(layers)), ffn_ranks_(ffn_ranks) {}

  const std::vector<ExpertLayer>& layers() const { return layers_; }
  int ffn_ranks() const { return ffn_ranks_; }

  /// Equal runs of experts, turned by one rank at each layer so that uneven shares even out.
  int holder(int layer, int expert) const {
    if (ffn_ranks_ == 0 || layers_[layer].stays_on_attention) return kAttention;
    return static_cast<int>((std::int64_t{expert} * ffn_ranks_ / layers_[layer].experts + layer) % ffn_ranks_);
  }

 private:
  std::vector<ExpertLayer> layers_;
  int ffn_ranks_;
};

/// The experts of one holder.
class HeldExperts {
 public:
  /// Calls `load(layer, expert)` for this holder's experts, and for no others.
  HeldExperts(const Placement& placement, int holder, const std::function<Expert(int, int)>& load);

  /// Null for an expert that is held elsewhere or does not exist.
  const Expert* find(int layer, int expert) const;

 private:
  std::vector<std::vector<Expert>> layers_;
};

}  // namespace cleave
