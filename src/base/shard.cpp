#include "base/shard.hpp"

#include <cstdint>
#include <numeric>

#include "base/arithmetic.hpp"

namespace cleave::inline base {

Cut Cut::times(int factor) const {
  Cut scaled = *this;
  for (int& edge : scaled.edges) edge *= factor;
  return scaled;
}

Cut Shard::cut(int items) const {
  std::vector<std::int64_t> shares_so_far(count, 1);
  if (!shares.empty()) shares_so_far.assign(shares.begin(), shares.end());
  std::partial_sum(shares_so_far.begin(), shares_so_far.end(), shares_so_far.begin());
  const std::int64_t all = shares_so_far.back();

  Cut cut{{0}, index};
  for (int later_shards = count - 1; const std::int64_t share : shares_so_far) {
    const auto nearest = static_cast<int>((items * share + all / 2) / all);
    const int least = std::min(cut.edges.back() + 1, items);
    cut.edges.push_back(std::max(std::min(nearest, items - later_shards--), least));
  }
  return cut;
}

Cut Shard::cut_outputs(int outputs) const {
  constexpr int kLine = 16;
  if (outputs < kLine * count) return cut(outputs);
  Cut lines = cut(ceil_div(outputs, kLine)).times(kLine);
  lines.edges.back() = outputs;
  return lines;
}

}  // namespace cleave::inline base
