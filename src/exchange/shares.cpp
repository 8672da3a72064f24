#include "exchange/shares.hpp"

#include <algorithm>
#include <numeric>
#include <string>

#include <fmt/format.h>

#include "base/byte_size.hpp"
#include "base/error.hpp"

namespace cleave {
namespace {

/// The share of each rank that has no limit, when the others take as much or else all that they can.
double open_share(std::span<const std::int64_t> limits, std::int64_t total_bytes) {
  std::vector<std::int64_t> ascending(limits.begin(), limits.end());
  std::ranges::sort(ascending);
  std::int64_t takers = std::ssize(limits);
  for (const std::int64_t limit : ascending) {
    if (limit == 0 || limit > total_bytes / takers) continue;
    total_bytes -= limit;
    --takers;
  }
  return static_cast<double>(total_bytes) / static_cast<double>(takers);
}

Shares ideal_shares(std::span<const std::int64_t> limits, std::int64_t total_bytes) {
  Shares shares(limits.begin(), limits.end());
  if (std::ranges::count(limits, 0) == 0) return shares;
  const double open = open_share(limits, total_bytes);
  for (double& share : shares) share = share == 0 ? open : std::min(share, open);
  return shares;
}

[[noreturn]] void refuse(std::span<const std::int64_t> limits, std::int64_t total_bytes) {
  std::vector<std::string> each;
  for (std::size_t rank = 0; rank < limits.size(); ++rank) {
    if (limits[rank] > 0)
      each.push_back(fmt::format("ffn rank {}: {}", rank, format_byte_size(limits[rank])));
  }
  throw Error("the experts take {}, and do not fit in the --expert-memory ({}); raise it, or add --ffn-ranks",
              format_byte_size(total_bytes), fmt::join(each, ", "));
}

}  // namespace

Shares shares_within(std::span<const std::int64_t> limits, const std::vector<ExpertLayer>& layers,
                     const ExpertBytes& bytes, bool shared_on_ffn) {
  const int ranks = static_cast<int>(limits.size());
  if (std::ranges::count(limits, 0) == ranks) return {};
  const auto bytes_with = [&](const Shares& shares) {
    std::vector<std::int64_t> held = Placement(layers, ranks, shared_on_ffn, shares).bytes_by_holder(bytes);
    held.pop_back();  // the attention rank's
    return held;
  };
  const std::vector<std::int64_t> equal = bytes_with({});
  const std::int64_t total_bytes = std::reduce(equal.begin(), equal.end());
  if (total_bytes == 0) return {};

  // Experts are whole, and differ in size, so a rank can end up over its limit. It then gives way.
  constexpr int kAttempts = 100;
  Shares shares = ideal_shares(limits, total_bytes);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const std::vector<std::int64_t> held = bytes_with(shares);
    bool fits = true;
    for (int rank = 0; rank < ranks; ++rank) {
      if (limits[rank] == 0 || held[rank] <= limits[rank]) continue;
      shares[rank] *= std::max(0.5, static_cast<double>(limits[rank]) / static_cast<double>(held[rank]));
      fits = false;
    }
    if (fits) return shares;
  }
  refuse(limits, total_bytes);
}

}  // namespace cleave
