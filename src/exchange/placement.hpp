#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensor/device.hpp"

namespace cleave {

/// What the exchange knows of a layer's FFN. A dense one is a few experts that every token chooses.
struct ExpertLayer {
  int experts = 0;
  int routes_per_token = 0;
  bool stays_on_attention = false;
  double expert_parameters = 0;  // of one, on average
  /// Of the expert that every token takes after those that it chose, or 0. Its number is `experts`.
  double shared_parameters = 0;

  bool has_shared_expert() const { return shared_parameters > 0; }
  int all_routes_per_token() const { return routes_per_token + (has_shared_expert() ? 1 : 0); }
};

/// How much of the experts each FFN rank takes, relative to the others. Empty is equal.
using Shares = std::vector<double>;
/// By layer and expert, the shared one last.
using ExpertBytes = std::vector<std::vector<std::int64_t>>;

/// Who holds each expert. The holders are the FFN ranks, from 0, and then the attention rank itself. Any of
/// them may hold nothing.
///
/// A shared expert that is on the FFN ranks is on all of them, and each copy has a number of its own.
class Placement {
 public:
  Placement(const std::vector<ExpertLayer>& layers, int ffn_ranks, bool shared_on_ffn = false,
            const Shares& shares = {});

  int layers() const { return static_cast<int>(holders_.size()); }
  int ffn_ranks() const { return ffn_ranks_; }
  int attention_holder() const { return ffn_ranks_; }
  /// By expert.
  std::span<const int> holders(int layer) const { return holders_[layer]; }
  /// False too for a layer or an expert that does not exist.
  bool holds(int holder, int layer, int expert) const;
  std::vector<std::int64_t> bytes_by_holder(const ExpertBytes& bytes) const;

  /// The model's own number for an expert or a copy.
  int original(int layer, int expert) const { return std::min(expert, shared_experts_[layer]); }
  /// Gives each copy of the shared expert an equal slice of the tokens. `experts` is [tokens, per_token].
  void spread_shared_expert(int layer, std::span<int> experts, int per_token) const;

 private:
  int ffn_ranks_;
  std::vector<std::vector<int>> holders_;
  std::vector<int> shared_experts_;  // each layer's number for it
};

/// The weights of one holder's experts.
class HeldExperts {
 public:
  /// Calls `load(layer, expert)` for this holder's experts, and for no others.
  HeldExperts(const Placement& placement, int holder, const std::function<Expert(int, int)>& load);

  const Expert& at(int layer, int expert) const { return layers_[layer][expert]; }

 private:
  std::vector<std::vector<Expert>> layers_;
};

}  // namespace cleave
