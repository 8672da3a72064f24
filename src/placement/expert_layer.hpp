#pragma once

#include <algorithm>
#include <set>
#include <vector>

namespace cleave::placement {

/// Below this many rows, a matmul is bound by memory bandwidth: it takes as long as reading its weights.
constexpr int kMemoryBoundRows = 12;

/// The multiply-adds that take as long as an expert's matmuls.
inline double expert_cost(double parameters, int routes) {
  return parameters * std::max(routes, kMemoryBoundRows);
}

/// How many of an expert's routes run in one unit of work. Only one that would fill several units is cut, and
/// never so finely that reading its weights again would matter.
inline int routes_in_unit(double parameters, int routes, double unit_cost) {
  return static_cast<int>(
      std::min<double>(routes, std::max(unit_cost / parameters, 32.0 * kMemoryBoundRows)));
}

/// The shape of one layer's FFN. A dense MLP counts as a few experts that every token chooses.
struct ExpertLayer {
  int experts = 0;           // routed ones
  int routes_per_token = 0;  // the router's top-k
  bool stays_on_attention = false;
  double expert_parameters = 0;  // of one expert, on average
  double shared_parameters = 0;  // of the shared expert, whose number is `experts`; 0 if there is none
  bool routes_by_token = false;  // hash routing: a table of token ids chooses, as in V4's first layers

  bool has_shared_expert() const { return shared_parameters > 0; }
  int all_routes_per_token() const { return routes_per_token + (has_shared_expert() ? 1 : 0); }
};

/// The hash-routed layers. Their tables are public, so their expert counts, and the bytes that they put on a
/// link, would reveal a prompt's tokens. No metric or trace may show them.
inline std::set<int> layers_routed_by_token(const std::vector<ExpertLayer>& layers) {
  std::set<int> found;
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    if (layers[layer].routes_by_token) found.insert(layer);
  }
  return found;
}

}  // namespace cleave::placement
