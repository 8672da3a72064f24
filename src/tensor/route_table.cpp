#include "tensor/route_table.hpp"

namespace cleave::inline tensor {

void RouteTable::count(std::span<const int> experts, int per_token, std::span<const int> holder_of_expert,
                       int holders, int ranges) {
  experts_ = experts;
  holder_of_expert_ = holder_of_expert;
  tokens_ = static_cast<int>(experts.size()) / per_token;
  per_token_ = per_token;
  ranges_ = ranges;
  shares_.assign(holders, {});

  const std::size_t width = holder_of_expert.size() + holders;
  counts_.assign((ranges + 1) * width, 0);
  std::vector<int> last_token(holders, -1);
  for (int range = 0; range < ranges; ++range) {
    int* const routes = &counts_[(range + 1) * width];
    int* const rows = routes + holder_of_expert.size();
    std::ranges::copy(counts_before(range), routes);
    for (int token = first_token(range), end = first_token(range + 1); token < end; ++token) {
      for (const int expert : experts.subspan(std::int64_t{token} * per_token, per_token)) {
        const int holder = holder_of_expert[expert];
        ++routes[expert];
        rows[holder] += std::exchange(last_token[holder], token) != token;
      }
    }
  }

  const std::span<const int> totals = counts_before(ranges);
  first_route_.resize(holder_of_expert.size());
  for (std::size_t expert = 0; expert < holder_of_expert.size(); ++expert) {
    Share& share = shares_[holder_of_expert[expert]];
    first_route_[expert] = share.routes;
    share.routes += totals[expert];
  }
  for (int holder = 0; holder < holders; ++holder)
    shares_[holder].rows = totals[holder_of_expert.size() + holder];
}

}  // namespace cleave::inline tensor
