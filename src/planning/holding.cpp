#include "planning/holding.hpp"

#include <algorithm>

namespace cleave::planning {
namespace {

double chance_of_choosing_none(const placement::ExpertLayer& layer, int experts) {
  double chance = 1;
  for (int route = 0; route < layer.routes_per_token; ++route)
    chance *= std::max(layer.experts - experts - route, 0) / static_cast<double>(layer.experts - route);
  return chance;
}

std::vector<Holding> even_holdings(const placement::ExpertLayer& layer, int index,
                                   const placement::Placement& placement) {
  std::vector<Holding> holdings(placement.ffn_ranks() + 1);
  for (int expert = 0; expert < placement.originals(index); ++expert) {
    const std::span<const int> holders = placement.holders(index, expert);
    if (expert < layer.experts) {
      ++holdings[holders[expert % holders.size()]].experts;
    } else {
      for (const int holder : holders)
        holdings[holder].shared_routes = 1.0 / static_cast<double>(holders.size());
    }
  }
  for (Holding& holding : holdings) {
    holding.chosen_routes = 1.0 * layer.routes_per_token * holding.experts / layer.experts;
    holding.rows = 1 - chance_of_choosing_none(layer, holding.experts) * (1 - holding.shared_routes);
  }
  return holdings;
}

std::vector<Holding> worst_holdings(const placement::ExpertLayer& layer, int index,
                                    const placement::Placement& placement) {
  std::vector<Holding> holdings(placement.ffn_ranks() + 1);
  for (int expert = 0; expert < placement.originals(index); ++expert) {
    for (const int holder : placement.holders(index, expert)) {
      Holding& holding = holdings[holder];
      holding.rows = 1;
      if (expert < layer.experts) {
        holding.chosen_routes = std::min(++holding.experts, layer.routes_per_token);
      } else {
        holding.shared_routes = 1;
      }
    }
  }
  return holdings;
}

}  // namespace

Holdings holdings_of(const std::vector<placement::ExpertLayer>& layers, const placement::Placement& placement,
                     ExpertLoad load) {
  const auto of_layer = load == ExpertLoad::even ? even_holdings : worst_holdings;
  Holdings holdings(layers.size());
  for (int index = 0; index < std::ssize(layers); ++index)
    holdings[index] = of_layer(layers[index], index, placement);
  return holdings;
}

Traffic traffic_of(const Holding& holding, exchange::wire::Format format) {
  const auto bytes_of = [&](DType dtype) { return static_cast<double>(row_bytes(dtype, format.cols)); };
  return {holding.rows * bytes_of(format.item_dtype()) + holding.routes() * sizeof(int),
          holding.routes() * bytes_of(format.dtype)};
}

}  // namespace cleave::planning
