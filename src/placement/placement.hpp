#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace cleave::placement {

/// Below this many rows, a product takes as long as reading its weights.
constexpr int kMemoryBoundRows = 12;

/// What the exchange knows of a layer's FFN. A dense one is a few experts that every token chooses.
struct ExpertLayer {
  int experts = 0;
  int routes_per_token = 0;
  bool stays_on_attention = false;
  double expert_parameters = 0;  // of one, on average
  /// Of the expert that every token takes after those that it chose, or 0. Its number is `experts`.
  double shared_parameters = 0;
  /// Whether a table of token ids chooses the experts, as in V4's first layers.
  bool routes_by_token = false;

  bool has_shared_expert() const { return shared_parameters > 0; }
  int all_routes_per_token() const { return routes_per_token + (has_shared_expert() ? 1 : 0); }
};

/// The table of such a layer is public, so anything that tells how many rows each holder ran there, such as
/// the bytes on a link, also tells the tokens. None of it may be published.
std::set<int> layers_routed_by_token(const std::vector<ExpertLayer>& layers);

/// How much of the experts each FFN rank takes, relative to the others.
using Shares = std::vector<double>;
/// By layer and expert, the shared one last.
using ExpertBytes = std::vector<std::vector<std::int64_t>>;

/// How the experts are to lie on the FFN ranks.
struct PlacementOptions {
  int ffn_ranks = 0;
  int replicas = 1;  // the ranks that hold each expert
  bool shared_on_ffn = false;
  Shares shares;              // empty is equal
  std::vector<int> machines;  // of each rank, from 0; empty is one for each

  int machine_of(int rank) const { return machines.empty() ? rank : machines[rank]; }
};

/// Who holds each expert. The holders are the FFN ranks, from 0, and then the attention rank itself. Any of
/// them may hold nothing. A rank that joins later has the experts, and so the number, of one of these.
///
/// A shared expert that is on the FFN ranks is on all of them. It has a number for each, so that its tokens
/// can be divided.
class Placement {
 public:
  Placement(const std::vector<ExpertLayer>& layers, const PlacementOptions& options);

  int layers() const { return static_cast<int>(holders_.size()); }
  /// How many numbers a layer's experts have.
  int experts(int layer) const { return static_cast<int>(holders_[layer].size()); }
  /// How many experts the model has there.
  int originals(int layer) const { return std::min(experts(layer), shared_experts_[layer] + 1); }
  int ffn_ranks() const { return ffn_ranks_; }
  int attention_holder() const { return ffn_ranks_; }

  std::span<const int> holders(int layer, int expert) const { return holders_[layer][expert]; }
  /// False too for a layer or an expert that does not exist.
  bool holds(int holder, int layer, int expert) const;
  std::vector<std::int64_t> bytes_by_holder(const ExpertBytes& bytes) const;
  /// Each set of FFN ranks that are the only holders of some experts, with the number of those.
  std::map<std::vector<int>, int> holder_sets() const;

  /// Gives each number of the shared expert an equal slice of the tokens. `experts` is [tokens, per_token].
  void spread_shared_expert(int layer, std::span<int> experts, int per_token) const;

 private:
  int ffn_ranks_;
  std::vector<std::vector<std::vector<int>>> holders_;
  std::vector<int> shared_experts_;  // each layer's first number for it
};

}  // namespace cleave::placement
