#include "placement/shares.hpp"

#include <algorithm>
#include <numeric>
#include <string>

#include <fmt/format.h>

#include "base/byte_size.hpp"
#include "base/error.hpp"

namespace cleave::placement {
namespace {

double sum_of(const Shares& shares) { return std::reduce(shares.begin(), shares.end()); }

/// Divides `total` in proportion to `weights`, but for what would pass a cap, which goes to the others.
Shares divide(double total, const Shares& weights, const Shares& caps) {
  std::vector<std::size_t> takers;
  for (std::size_t taker = 0; taker < weights.size(); ++taker) {
    if (weights[taker] > 0) takers.push_back(taker);
  }
  std::ranges::sort(takers, {}, [&](std::size_t taker) { return caps[taker] / weights[taker]; });
  Shares parts(weights.size());
  for (double weight_left = sum_of(weights); const std::size_t taker : takers) {
    parts[taker] = std::min(total * (weights[taker] / weight_left), caps[taker]);
    total -= parts[taker];
    weight_left -= weights[taker];
  }
  return parts;
}

/// Moves experts off the machines that have more than their share of the copies, if others can take them.
Shares keep_copies_apart(const Shares& shares, const Shares& caps, const PlacementOptions& options) {
  std::vector<Shares> on_machine(options.ffn_ranks, Shares(shares.size()));
  Shares machine_caps(on_machine.size());
  for (int rank = 0; rank < options.ffn_ranks; ++rank) {
    on_machine[options.machine_of(rank)][rank] = shares[rank];
    machine_caps[options.machine_of(rank)] += caps[rank];
  }
  const double total = sum_of(shares);
  Shares rooms(machine_caps.size());
  // The fewest copies on each machine with which all fit.
  for (int copies = 1; copies <= options.copies && sum_of(rooms) < total * (1 - 1e-9); ++copies) {
    std::ranges::transform(machine_caps, rooms.begin(),
                           [&](double cap) { return std::min(cap, total / options.copies * copies); });
  }

  Shares machine_shares(on_machine.size());
  std::ranges::transform(on_machine, machine_shares.begin(), sum_of);
  Shares apart(shares.size());
  for (int machine = 0; const double part : divide(total, machine_shares, rooms))
    std::ranges::transform(apart, divide(part, on_machine[machine++], caps), apart.begin(), std::plus{});
  return apart;
}

Shares ideal_shares(std::span<const std::int64_t> limits, double total_bytes,
                    const PlacementOptions& options) {
  const bool are_all_limited = std::ranges::count(limits, 0) == 0;
  const double one_copy = total_bytes / options.copies;
  Shares weights;
  Shares caps;
  for (const std::int64_t limit : limits) {
    weights.push_back(are_all_limited ? static_cast<double>(limit) : 1);
    caps.push_back(limit == 0 ? one_copy : std::min(static_cast<double>(limit), one_copy));
  }
  return keep_copies_apart(divide(total_bytes, weights, caps), caps, options);
}

[[noreturn]] void refuse(std::span<const std::int64_t> limits, std::int64_t total_bytes, int copies) {
  std::vector<std::string> each;
  for (std::size_t rank = 0; rank < limits.size(); ++rank) {
    if (limits[rank] > 0)
      each.push_back(fmt::format("ffn rank {}: {}", rank, format_byte_size(limits[rank])));
  }
  throw Error(
      "the experts take {}{}, and do not fit in the --expert-memory ({}); raise it, or add --ffn-ranks",
      format_byte_size(total_bytes), copies > 1 ? " with their --expert-replicas" : "",
      fmt::join(each, ", "));
}

}  // namespace

Placement place_within(std::span<const std::int64_t> limits, const std::vector<ExpertLayer>& layers,
                       const ExpertBytes& bytes, PlacementOptions options) {
  if (std::ranges::count(limits, 0) == options.ffn_ranks && options.copies == 1) return {layers, options};
  const auto held_bytes = [&] {
    std::vector<std::int64_t> held = Placement(layers, options).bytes_by_holder(bytes);
    held.pop_back();  // the attention rank's
    return held;
  };
  const std::vector<std::int64_t> equal = held_bytes();
  const std::int64_t total_bytes = std::reduce(equal.begin(), equal.end());
  if (total_bytes == 0) return {layers, options};

  // Experts are whole, and differ in size, so a rank can end up over its limit. Its share then shrinks.
  constexpr int kAttempts = 100;
  options.shares = ideal_shares(limits, static_cast<double>(total_bytes), options);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const std::vector<std::int64_t> held = held_bytes();
    bool fits = true;
    for (int rank = 0; rank < options.ffn_ranks; ++rank) {
      if (limits[rank] == 0 || held[rank] <= limits[rank]) continue;
      options.shares[rank] *=
          std::max(0.5, static_cast<double>(limits[rank]) / static_cast<double>(held[rank]));
      fits = false;
    }
    if (fits) return {layers, options};
  }
  refuse(limits, total_bytes, options.copies);
}

}  // namespace cleave::placement
