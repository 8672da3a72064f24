#include "planning/expert_load.hpp"

#include <algorithm>

namespace cleave::planning {
namespace {

double chance_of_choosing_none(const placement::ExpertLayer& layer, int experts) {
  double chance = 1;
  for (int route = 0; route < layer.routes_per_token; ++route)
    chance *= std::max(layer.experts - experts - route, 0) / static_cast<double>(layer.experts - route);
  return chance;
}

std::vector<HolderLoad> even_loads(const placement::ExpertLayer& layer, int index,
                                   const placement::Placement& placement) {
  std::vector<HolderLoad> loads(placement.ffn_ranks() + 1);
  for (int expert = 0; expert < placement.originals(index); ++expert) {
    const std::span<const int> holders = placement.holders(index, expert);
    if (expert < layer.experts) {
      ++loads[holders[expert % holders.size()]].experts;
    } else {
      for (const int holder : holders)
        loads[holder].shared_routes = 1.0 / static_cast<double>(holders.size());
    }
  }
  for (HolderLoad& held : loads) {
    held.chosen_routes = 1.0 * layer.routes_per_token * held.experts / layer.experts;
    held.rows = 1 - chance_of_choosing_none(layer, held.experts) * (1 - held.shared_routes);
  }
  return loads;
}

std::vector<HolderLoad> worst_loads(const placement::ExpertLayer& layer, int index,
                                    const placement::Placement& placement) {
  std::vector<HolderLoad> loads(placement.ffn_ranks() + 1);
  for (int expert = 0; expert < placement.originals(index); ++expert) {
    for (const int holder : placement.holders(index, expert)) {
      HolderLoad& held = loads[holder];
      held.rows = 1;
      if (expert < layer.experts) {
        held.chosen_routes = std::min(++held.experts, layer.routes_per_token);
      } else {
        held.shared_routes = 1;
      }
    }
  }
  return loads;
}

}  // namespace

HolderLoads holder_loads(const std::vector<placement::ExpertLayer>& layers,
                         const placement::Placement& placement, ExpertLoad load, int shards) {
  const auto of_layer = load == ExpertLoad::even ? even_loads : worst_loads;
  HolderLoads loads(layers.size());
  for (int index = 0; index < std::ssize(layers); ++index) {
    loads[index] = of_layer(layers[index], index, placement);
    if (shards == 1) continue;
    for (HolderLoad& held : loads[index]) held.rows = held.routes();
    loads[index].back().rows = loads[index].back().chosen_routes;
  }
  return loads;
}

Traffic traffic_of(const HolderLoad& held, exchange::wire::Format format) {
  const auto bytes_of = [&](DType dtype) { return static_cast<double>(row_bytes(dtype, format.cols)); };
  return {held.rows * bytes_of(format.item_dtype()) + held.routes() * sizeof(int),
          held.routes() * bytes_of(format.dtype)};
}

}  // namespace cleave::planning
