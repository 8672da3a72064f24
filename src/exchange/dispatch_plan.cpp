#include "exchange/dispatch_plan.hpp"

#include <algorithm>

namespace cleave {

// A counting sort by expert.
DispatchPlan plan_dispatch(const Placement& placement, int layer, std::span<const int> experts,
                           int routes_per_token) {
  std::vector<int> counts(placement.layers()[layer].experts);
  for (const int expert : experts) ++counts[expert];

  DispatchPlan plan;
  std::vector<DispatchPlan::Source> next_source(counts.size());
  for (int expert = 0; expert < std::ssize(counts); ++expert) {
    if (counts[expert] == 0) continue;
    const int holder = placement.holder(layer, expert);
    auto share = std::ranges::find(plan.shares, holder, &DispatchPlan::Share::holder);
    if (share == plan.shares.end()) share = plan.shares.insert(share, {holder, {.layer = layer}});
    wire::Item& item = share->item;
    next_source[expert] = {static_cast<int>(share - plan.shares.begin()), item.routes()};
    item.groups.push_back({expert, counts[expert]});
    item.row_of_route.resize(item.routes() + counts[expert]);
  }

  plan.sources.resize(experts.size());
  for (int route = 0; route < std::ssize(experts); ++route) {
    const int token = route / routes_per_token;
    DispatchPlan::Source& source = next_source[experts[route]];
    DispatchPlan::Share& share = plan.shares[source.share];
    if (share.tokens.empty() || share.tokens.back() != token) {
      share.tokens.push_back(token);
      ++share.item.rows;
    }
    share.item.row_of_route[source.row] = share.item.rows - 1;
    plan.sources[route] = source;
    ++source.row;
  }
  return plan;
}

}  // namespace cleave
