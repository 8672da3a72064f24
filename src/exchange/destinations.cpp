#include "exchange/destinations.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace cleave::exchange {

Destinations::Destinations(const placement::Placement& placement, const HeldExperts& local)
    : placement_(placement), local_(local), links_(1), of_holder_(placement.ffn_ranks() + 1) {
  of_holder_[placement.attention_holder()] = {kLocal};
}

void Destinations::add(int holder, std::shared_ptr<transport::Link> link, bool shares_cores) {
  if (holder < 0 || holder >= placement_.ffn_ranks()) throw Error("there is no FFN rank {}", holder);
  const auto destination = std::find(links_.begin() + 1, links_.end(), nullptr) - links_.begin();
  if (destination == size()) links_.emplace_back();
  links_[destination] = std::move(link);
  shares_cores_.resize(links_.size());
  shares_cores_[destination] = shares_cores;
  of_holder_[holder].push_back(static_cast<int>(destination));
}

void Destinations::remove(int destination) {
  links_[destination].reset();
  for (std::vector<int>& destinations : of_holder_) std::erase(destinations, destination);
}

bool Destinations::choose(int layer, std::span<const int> routes_to_expert,
                          std::vector<int>& destination_of_expert) {
  // The starting loads break ties round robin, and are less than any expert's cost.
  loads_.resize(size());
  for (std::int64_t offset = ++choices_; std::int64_t& load : loads_) load = offset++ % size();

  destination_of_expert.assign(routes_to_expert.size(), kLocal);
  for (int expert = 0; expert < std::ssize(routes_to_expert); ++expert) {
    if (routes_to_expert[expert] == 0 || local_.has(layer, expert)) continue;
    int best = -1;
    for (const int holder : placement_.holders(layer, expert)) {
      for (const int destination : of_holder_[holder]) {
        if (best < 0 || loads_[destination] < loads_[best]) best = destination;
      }
    }
    if (best < 0) return false;
    destination_of_expert[expert] = best;
    loads_[best] += std::int64_t{size()} * std::max(routes_to_expert[expert], placement::kMemoryBoundRows);
  }
  return true;
}

}  // namespace cleave::exchange
