#include "exchange/destinations.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace cleave::exchange {

void Destinations::add(int holder, std::shared_ptr<transport::Link> link, bool shares_cores) {
  if (holder < 0) throw Error("there is no FFN rank {}", holder);
  const auto destination =
      std::ranges::find(ranks_.begin() + 1, ranks_.end(), nullptr, &Rank::link) - ranks_.begin();
  if (destination == size()) ranks_.emplace_back();
  ranks_[destination] = {std::move(link), shares_cores};
  if (holder >= std::ssize(of_partition_)) of_partition_.resize(holder + 1);
  of_partition_[holder].push_back(static_cast<int>(destination));
}

void Destinations::keep_as_last_resort(const transport::Link& link) {
  for (Rank& rank : ranks_) rank.is_last_resort |= rank.link.get() == &link;
}

void Destinations::remove(int destination) {
  ranks_[destination] = {};
  for (std::vector<int>& destinations : of_partition_) std::erase(destinations, destination);
}

bool Destinations::choose(int layer, std::span<const int> routes_to_expert,
                          std::vector<int>& destination_of_expert) {
  // The starting loads break ties round robin, and are less than any expert's cost.
  for (std::int64_t offset = ++choices_; Rank & rank : ranks_) rank.load = offset++ % size();
  const auto cost = [this](int destination) {
    return std::pair(ranks_[destination].is_last_resort, ranks_[destination].load);
  };

  destination_of_expert.assign(routes_to_expert.size(), kLocal);
  for (int expert = 0; expert < std::ssize(routes_to_expert); ++expert) {
    if (routes_to_expert[expert] == 0 || local_.has(layer, expert)) continue;
    int best = -1;
    for (const int holder : placement_.holders(layer, expert)) {
      expect(holder != placement_.attention_holder(), "the weights of an attention rank's own experts");
      if (holder >= std::ssize(of_partition_)) continue;
      for (const int destination : of_partition_[holder]) {
        if (best < 0 || cost(destination) < cost(best)) best = destination;
      }
    }
    if (best < 0) return false;
    destination_of_expert[expert] = best;
    ranks_[best].load +=
        std::int64_t{size()} * std::max(routes_to_expert[expert], placement::kMemoryBoundRows);
  }
  return true;
}

}  // namespace cleave::exchange
