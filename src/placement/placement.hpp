#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "placement/expert_layer.hpp"

namespace cleave::placement {

/// How much of the experts each FFN rank takes, relative to the others.
using Shares = std::vector<double>;

/// The size of each expert, by layer and expert. The shared expert is last.
using ExpertBytes = std::vector<std::vector<std::int64_t>>;

struct PlacementOptions {
  int ffn_ranks = 0;
  int copies = 1;  // of each expert, on different ranks
  bool shared_on_ffn = false;
  Shares shares;              // empty is equal
  std::vector<int> machines;  // of each rank, from 0; empty is a machine for each

  int machine_of(int rank) const { return machines.empty() ? rank : machines[rank]; }
};

/// Expert parallelism as a value: who holds each expert. The front end makes it, and sends it to every rank.
///
/// Holders 0 to `ffn_ranks() - 1` are the expert partitions, and the last holder is the attention rank
/// itself. Any of them may be empty. An FFN rank that joins later has a new partition, or a copy of one.
///
/// A shared expert on the FFN ranks is on all of them, and has a number for each, so that its tokens can be
/// divided among them.
class Placement {
 public:
  struct Layer {
    int routed_experts = 0;                 // and so the shared expert's first number
    std::vector<std::vector<int>> holders;  // by expert number

    bool operator==(const Layer&) const = default;
  };
  /// The form in which it travels.
  struct Table {
    int version = 1;  // orders the placements of one front end
    int ffn_ranks = 0;
    std::vector<Layer> layers;
  };

  Placement() = default;
  Placement(const std::vector<ExpertLayer>& layers, const PlacementOptions& options);
  /// From a peer. Throws unless every expert has a holder, and every holder exists.
  explicit Placement(Table table);
  /// Whether the holders are the same, whatever the versions.
  bool operator==(const Placement& other) const {
    return ffn_ranks() == other.ffn_ranks() && table_.layers == other.table_.layers;
  }
  /// Throws unless it places exactly the experts of `layers`.
  void check_covers(const std::vector<ExpertLayer>& layers) const;
  /// Whether it has the same experts as `earlier`, and the same ones on the attention rank.
  bool succeeds(const Placement& earlier) const;

  const Table& table() const { return table_; }
  int version() const { return table_.version; }
  int layers() const { return static_cast<int>(table_.layers.size()); }
  /// The expert numbers in a layer, of which the shared expert may have several.
  int experts(int layer) const { return static_cast<int>(table_.layers[layer].holders.size()); }
  /// The distinct experts in a layer.
  int originals(int layer) const { return std::min(experts(layer), table_.layers[layer].routed_experts + 1); }
  int ffn_ranks() const { return table_.ffn_ranks; }
  int attention_holder() const { return table_.ffn_ranks; }
  std::span<const int> holders(int layer, int expert) const { return table_.layers[layer].holders[expert]; }
  /// False too for a layer or an expert that does not exist.
  bool holds(int holder, int layer, int expert) const;
  std::vector<std::int64_t> bytes_by_holder(const ExpertBytes& bytes) const;
  /// For each set of partitions, how many experts are on exactly those, and so are lost with them.
  std::map<std::vector<int>, int> holder_sets() const;

  /// Gives each number of the shared expert an equal slice of the routes to its first.
  void spread_shared_expert(int layer, std::span<int> experts) const;

 private:
  Table table_;
};

}  // namespace cleave::placement
