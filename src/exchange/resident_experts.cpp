#include "exchange/resident_experts.hpp"

#include <algorithm>
#include <cmath>

namespace cleave::exchange {
namespace {

/// A layer's counts are halved after so many routes for each expert: 22,000 tokens of V4-Flash.
constexpr int kHalfLifeRoutes = 512;

bool can_be_resident(const placement::ExpertLayer& layer, std::span<const std::int64_t> bytes) {
  const bool is_dense = layer.routes_per_token == layer.experts;  // its slices are never swapped
  // An expert takes over the memory of the one that it replaces.
  const bool have_one_size = std::ranges::count(bytes.first(layer.experts), bytes.front()) == layer.experts;
  return !layer.stays_on_attention && (is_dense || have_one_size);
}

/// By a quarter and by three standard deviations, so that experts of equal use do not swap back and forth.
bool is_clearly_hotter(int hot, int cold) {
  return hot - cold > std::max(cold / 4.0, 3 * std::sqrt(hot + cold));
}

}  // namespace

std::vector<int> resident_slots(const std::vector<placement::ExpertLayer>& layers,
                                const placement::ExpertBytes& bytes, std::int64_t budget_bytes) {
  std::vector<int> open;
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    if (can_be_resident(layers[layer], bytes[layer])) open.push_back(layer);
  }
  std::vector<int> slots(layers.size());
  while (!open.empty()) {
    for (const int layer : open) {
      budget_bytes -= bytes[layer][slots[layer]];
      if (budget_bytes < 0) return slots;
      ++slots[layer];
    }
    std::erase_if(open, [&](int layer) { return slots[layer] == layers[layer].experts; });
  }
  return slots;
}

ResidentExperts::ResidentExperts(const std::vector<placement::ExpertLayer>& layers,
                                 std::span<const int> slots, HeldExperts& held)
    : held_(held), layers_(layers.size()) {
  for (std::size_t index = 0; index < std::min(slots.size(), layers.size()); ++index) {
    const placement::ExpertLayer& layer = layers[index];
    if (slots[index] > 0 && !layer.routes_by_token)
      layers_[index] = {slots[index], layer.routes_per_token, std::vector<int>(layer.experts)};
  }
}

void ResidentExperts::count(int layer, std::span<const int> experts) {
  Layer& counts = layers_[layer];
  if (counts.slots == 0) return;
  for (const int expert : experts) {
    if (expert >= std::ssize(counts.routes)) continue;  // the shared one
    ++counts.routes[expert];
    ++counts.routes_since_halving;
    if (held_.has(layer, expert)) ++served_routes_;
  }
  if (counts.routes_since_halving < kHalfLifeRoutes * std::ssize(counts.routes)) return;
  for (int& routes : counts.routes) routes /= 2;
  counts.routes_since_halving = 0;
}

void ResidentExperts::count_tokens(int layer, int tokens) {
  served_routes_ += std::int64_t{tokens} * layers_[layer].routes_per_token;
}

bool ResidentExperts::can_swap() const {
  return std::ranges::any_of(layers_,
                             [](const Layer& layer) { return layer.slots < std::ssize(layer.routes); });
}

std::optional<ResidentExperts::Swap> ResidentExperts::best_swap() const {
  std::optional<Swap> best;
  int best_gain = 0;
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    const std::vector<int>& routes = layers_[layer].routes;
    int cold = -1;
    int hot = -1;
    for (int expert = 0; expert < std::ssize(routes); ++expert) {
      if (held_.has(layer, expert)) {
        if (cold < 0 || routes[expert] < routes[cold]) cold = expert;
      } else if (hot < 0 || routes[expert] > routes[hot]) {
        hot = expert;
      }
    }
    if (cold < 0 || hot < 0 || routes[hot] - routes[cold] <= best_gain ||
        !is_clearly_hotter(routes[hot], routes[cold]))
      continue;
    best = {layer, cold, hot};
    best_gain = routes[hot] - routes[cold];
  }
  return best;
}

}  // namespace cleave::exchange
