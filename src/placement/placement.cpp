#include "placement/placement.hpp"

#include <cmath>
#include <numeric>
#include <tuple>

#include "base/error.hpp"

namespace cleave::placement {
namespace {

/// Divides each layer's experts into runs, one for each rank. The runs, machine by machine, go round the
/// experts once for each copy. So a rank or a machine whose run is at most one round holds no expert twice.
class Partitioner {
 public:
  explicit Partitioner(const PlacementOptions& options)
      : options_(options), owed_(options.ffn_ranks), rounds_of_machine_(options.ffn_ranks) {
    const double all_shares = std::accumulate(options.shares.begin(), options.shares.end(), 0.0);
    for (int rank = 0; rank < options.ffn_ranks; ++rank) {
      rounds_.push_back(options.copies * (options.shares.empty() ? 1.0 / options.ffn_ranks
                                                                 : options.shares[rank] / all_shares));
      rounds_of_machine_[options.machine_of(rank)] += rounds_.back();
    }
  }

  std::vector<std::vector<int>> holders_of(const ExpertLayer& layer, int index) {
    const bool is_plain = options_.shares.empty() && options_.copies == 1;
    std::vector<std::vector<int>> holders(layer.experts);
    for (int place = 0; const int rank : is_plain ? equal_runs(layer, index) : runs_by_share(layer))
      holders[place++ % layer.experts].push_back(rank);
    return holders;
  }

 private:
  /// Shifted by one rank at each layer, so that runs of unequal length even out.
  std::vector<int> equal_runs(const ExpertLayer& layer, int index) const {
    std::vector<int> ranks(layer.experts);
    for (std::int64_t expert = 0; expert < layer.experts; ++expert)
      ranks[expert] =
          static_cast<int>((expert * options_.ffn_ranks / layer.experts + index) % options_.ffn_ranks);
    return ranks;
  }

  std::vector<int> runs_by_share(const ExpertLayer& layer) {
    constexpr double kRounding = 1e-6;
    const double size = std::max(layer.expert_parameters, 1.0);
    std::vector<int> all_ranks(options_.ffn_ranks);
    std::iota(all_ranks.begin(), all_ranks.end(), 0);
    for (const int rank : all_ranks) owed_[rank] += rounds_[rank] * layer.experts * size;

    std::vector<int> of_rank(all_ranks.size());
    std::vector<int> of_machine(all_ranks.size());
    const auto claim = [&](int rank) {
      const int machine = options_.machine_of(rank);
      const double machines_room = std::ceil(rounds_of_machine_[machine] - kRounding) * layer.experts;
      return std::tuple(of_rank[rank] < layer.experts, of_machine[machine] < machines_room, owed_[rank]);
    };
    std::vector<int> ranks(std::int64_t{layer.experts} * options_.copies);
    for (int& rank : ranks) {
      rank = std::ranges::max(all_ranks, {}, claim);
      owed_[rank] -= size;
      ++of_rank[rank];
      ++of_machine[options_.machine_of(rank)];
    }
    std::ranges::sort(ranks, {}, [&](int rank) { return std::pair(options_.machine_of(rank), rank); });
    return ranks;
  }

  const PlacementOptions& options_;
  /// The parameters by which each rank is short of its share. It carries one layer's rounding into the next.
  std::vector<double> owed_;
  std::vector<double> rounds_;  // each rank's share, in whole sets of the experts
  std::vector<double> rounds_of_machine_;
};

}  // namespace

Placement::Placement(const std::vector<ExpertLayer>& layers, const PlacementOptions& options)
    : table_{.ffn_ranks = options.ffn_ranks} {
  expect(options.shares.empty() || std::ssize(options.shares) == ffn_ranks(), "a share for each FFN rank");
  expect(options.copies <= std::max(ffn_ranks(), 1), "an FFN rank for each copy of an expert");
  const std::vector<int> attention = {attention_holder()};
  std::vector<int> everybody(ffn_ranks());
  std::iota(everybody.begin(), everybody.end(), 0);

  Partitioner partitioner(options);
  for (int index = 0; const ExpertLayer& layer : layers) {
    const bool is_remote = ffn_ranks() > 0 && !layer.stays_on_attention;
    auto holders = is_remote ? partitioner.holders_of(layer, index)
                             : std::vector<std::vector<int>>(layer.experts, attention);
    if (layer.has_shared_expert()) {
      const bool is_everywhere = is_remote && options.shared_on_ffn;
      holders.insert(holders.end(), is_everywhere ? ffn_ranks() : 1, is_everywhere ? everybody : attention);
    }
    table_.layers.push_back({layer.experts, std::move(holders)});
    ++index;
  }
}

Placement::Placement(Table table) : table_(std::move(table)) {
  const auto exists = [&](int holder) { return holder >= 0 && holder <= attention_holder(); };
  const auto is_held = [&](const auto& holders) {
    return !holders.empty() && std::ranges::all_of(holders, exists);
  };
  for (const auto& [routed_experts, holders] : table_.layers) {
    if (routed_experts < 0 || routed_experts > std::ssize(holders) || !std::ranges::all_of(holders, is_held))
      throw Error("a control message has a bad placement");
  }
}

void Placement::check_covers(const std::vector<ExpertLayer>& layers) const {
  const auto covers = [](const Layer& placed, const ExpertLayer& layer) {
    return placed.routed_experts == layer.experts &&
           (std::ssize(placed.holders) > layer.experts) == layer.has_shared_expert();
  };
  if (!std::ranges::equal(table_.layers, layers, covers))
    throw Error("the front end's placement is for another model");
}

bool Placement::succeeds(const Placement& earlier) const {
  const auto is_on_same_side = [&](const std::vector<int>& now, const std::vector<int>& before) {
    return std::ranges::count(now, attention_holder()) ==
           std::ranges::count(before, earlier.attention_holder());
  };
  return std::ranges::equal(table_.layers, earlier.table_.layers, [&](const Layer& now, const Layer& before) {
    return now.routed_experts == before.routed_experts &&
           std::ranges::equal(now.holders, before.holders, is_on_same_side);
  });
}

void Placement::spread_shared_expert(int layer, std::span<int> experts) const {
  const int shared = table_.layers[layer].routed_experts;
  const std::int64_t slices = this->experts(layer) - shared;
  if (slices <= 1) return;
  const std::int64_t routes = std::ranges::count(experts, shared);
  for (std::int64_t route = 0; int& expert : experts) {
    if (expert == shared) expert += static_cast<int>(route++ * slices / routes);
  }
}

bool Placement::holds(int holder, int layer, int expert) const {
  return layer >= 0 && layer < layers() && expert >= 0 && expert < experts(layer) &&
         std::ranges::count(holders(layer, expert), holder) > 0;
}

std::vector<std::int64_t> Placement::bytes_by_holder(const ExpertBytes& bytes) const {
  constexpr std::int64_t kMax = std::int64_t{1} << 53;  // an absurd config must not overflow
  std::vector<std::int64_t> held(ffn_ranks() + 1);
  for (int layer = 0; layer < layers(); ++layer) {
    for (int expert = 0; expert < originals(layer); ++expert) {
      for (const int holder : holders(layer, expert))
        held[holder] = std::min(held[holder] + bytes[layer][expert], kMax);
    }
  }
  return held;
}

std::map<std::vector<int>, int> Placement::holder_sets() const {
  std::map<std::vector<int>, int> sets;
  for (int layer = 0; layer < layers(); ++layer) {
    for (int expert = 0; expert < originals(layer); ++expert) ++sets[table_.layers[layer].holders[expert]];
  }
  sets.erase({attention_holder()});
  return sets;
}

}  // namespace cleave::placement
