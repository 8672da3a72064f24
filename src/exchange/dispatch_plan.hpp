#pragma once

#include <span>
#include <vector>

#include "exchange/placement.hpp"
#include "exchange/wire.hpp"

namespace cleave {

/// Some tokens' routes, sorted by holder and expert. Dispatch and combine both follow it.
struct DispatchPlan {
  /// One holder's part. A token's row goes to a holder once, however many of its experts are there.
  struct Share {
    int holder = 0;
    wire::Item item;
    std::vector<int> tokens;  // the token of each of the item's rows
  };
  /// Where a route's result will be.
  struct Source {
    int share = 0;
    int row = 0;
  };

  std::vector<Share> shares;    // only of holders with routes: the others get nothing and owe nothing
  std::vector<Source> sources;  // [tokens, routes of a token]
};

/// `experts` is [tokens, routes_per_token].
DispatchPlan plan_dispatch(const Placement& placement, int layer, std::span<const int> experts,
                           int routes_per_token);

}  // namespace cleave
