#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace cleave::inline tensor {

/// Where a batch's routes go, for dispatch and combine alike. A holder's routes are ordered by expert and
/// then by token, and its rows by token.
///
/// The tokens are cut into ranges, one for each thread. Counting leaves behind the cumulative counts at the
/// start of every range, so a thread begins at its own first token and never rescans those before it.
class RouteTable {
 public:
  /// The routes of one holder.
  struct Share {
    int routes = 0;
    int rows = 0;  // tokens with a route here
  };

  /// Where one route goes.
  struct Place {
    int holder = 0;
    int route = 0;           // among the holder's routes, and so among its results
    int row = 0;             // the token's, among the holder's rows
    bool opens_row = false;  // it is the token's first route to this holder
  };

  /// Counts `experts`, which is [tokens, per_token] and must outlive its use, as must `holder_of_expert`.
  void count(std::span<const int> experts, int per_token, std::span<const int> holder_of_expert, int holders,
             int ranges);

  int ranges() const { return ranges_; }
  int per_token() const { return per_token_; }
  int routes_to(int expert) const { return counts_before(ranges_)[expert]; }
  Share share(int holder) const { return shares_[holder]; }

  int experts() const { return static_cast<int>(first_route_.size()); }
  int holder_of(int expert) const { return holder_of_expert_[expert]; }
  /// The experts of this token, followed by those of all later ones.
  const int* experts_from(int token) const { return &experts_[std::int64_t{token} * per_token_]; }

  /// Writes, for each expert, the place of the range's first route to it among its holder's.
  void find_first_routes(int range, int* routes) const {
    std::transform(first_route_.begin(), first_route_.end(), counts_before(range).begin(), routes,
                   std::plus{});
  }

  /// Calls `visit(token, places)` for the tokens of one range, in order.
  template <typename Visit>
  void for_each_token(int range, const Visit& visit) const {
    const std::span<const int> start = counts_before(range);
    std::vector<int> counts(start.begin(), start.end());
    find_first_routes(range, counts.data());
    int* const rows_so_far = counts.data() + holder_of_expert_.size();
    std::vector<int> last_token(shares_.size(), -1);
    std::vector<Place> places(per_token_);
    for (int token = first_token(range), end = first_token(range + 1); token < end; ++token) {
      const int* expert = experts_from(token);
      for (Place& place : places) {
        const int holder = holder_of_expert_[*expert];
        const bool opens_row = std::exchange(last_token[holder], token) != token;
        rows_so_far[holder] += opens_row;
        place = {holder, counts[*expert]++, rows_so_far[holder] - 1, opens_row};
        ++expert;
      }
      visit(token, std::span<const Place>(places));
    }
  }

  /// Ranges differ by at most one token.
  int first_token(int range) const { return static_cast<int>(std::int64_t{tokens_} * range / ranges_); }

 private:
  /// The routes to each expert, and then the rows for each holder, over all earlier ranges.
  std::span<const int> counts_before(int range) const {
    const std::size_t width = holder_of_expert_.size() + shares_.size();
    return std::span(counts_).subspan(range * width, width);
  }

  std::span<const int> experts_;
  std::span<const int> holder_of_expert_;
  int tokens_ = 0;
  int per_token_ = 0;
  int ranges_ = 0;
  std::vector<int> counts_;       // [ranges + 1, experts + holders]
  std::vector<int> first_route_;  // of each expert, among its holder's
  std::vector<Share> shares_;
};

}  // namespace cleave::inline tensor
