#include "planning/fit.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace cleave::planning {
namespace {

using Sizes = std::vector<std::int64_t>;

/// What each site has left, negative if it is short, before the FFN ranks hold any expert.
Sizes spare_by_site(const Layout& layout, const Workload& workload) {
  Sizes spare = needs_by_site(layout, workload);
  for (std::size_t site = 0; site < spare.size(); ++site)
    spare[site] = usable_bytes(layout.sites()[site]) - spare[site];
  for (int rank = 0; rank < layout.ffn_ranks(); ++rank)
    spare[layout.ffn_site(rank)] += layout.expert_bytes(rank);
  return spare;
}

/// By FFN rank. Those of one machine have one `--expert-memory`, and so the room of the fullest GPU.
Sizes expert_rooms(const Layout& layout, const Sizes& spare) {
  const std::vector<int>& machines = layout.arrangement().ffn_machines;
  std::map<int, std::int64_t> of_machine;
  for (int rank = 0; const int machine : machines) {
    const std::int64_t room = spare[layout.ffn_site(rank++)];
    std::int64_t& least = of_machine.emplace(machine, room).first->second;
    least = std::min(least, room);
  }
  Sizes rooms(machines.size());
  std::ranges::transform(machines, rooms.begin(), [&](int machine) { return of_machine[machine]; });
  return rooms;
}

/// By how much a rank may exceed its share, as experts are whole.
std::int64_t rounding_bytes(const Layout& layout) {
  std::int64_t largest = 0;
  for (int layer = 0; const Sizes& experts : layout.model().weights.of_expert) {
    if (!layout.shape().layers[layer++].stays_on_attention) largest = std::max(largest, experts.front());
  }
  return largest;
}

/// The `--expert-memory` limits under which `serve` divides `total` by the shares, within the rooms.
Sizes limits_for(const Layout& layout, const Sizes& rooms, const std::vector<double>& caps, double total) {
  std::vector<double> speeds(rooms.size());
  for (int rank = 0; rank < layout.ffn_ranks(); ++rank)
    speeds[rank] = layout.sites()[layout.ffn_site(rank)].experts.bytes_per_second;
  const std::vector<int> shares = shares_for(speeds);
  std::vector<int> ranks(rooms.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::sort(ranks, {}, [&](int rank) { return caps[rank] / shares[rank]; });

  Sizes limits(rooms.size());
  std::vector<double> parts(rooms.size());
  for (int shares_left = std::reduce(shares.begin(), shares.end()); const int rank : ranks) {
    const double fair = total * shares[rank] / shares_left;
    if (fair > caps[rank]) limits[rank] = rooms[rank];
    parts[rank] = std::min(fair, caps[rank]);
    total -= parts[rank];
    shares_left -= shares[rank];
  }
  // Ranks without a limit get equal shares. But the front end's limit also holds for hosts that have none.
  const bool is_front_end_limited = layout.arrangement().ffn_machines.front() == 0 && limits.front() > 0;
  if (std::ranges::max(shares) == 1 && !is_front_end_limited) return limits;

  // If all have one, shares are in proportion to the limits. These are as high as that allows, which leaves
  // room for the experts of a host that goes.
  const double headroom = caps[ranks.front()] / parts[ranks.front()];
  const std::int64_t rounding = rounding_bytes(layout);
  for (const int rank : ranks)
    limits[rank] = std::min<std::int64_t>(rooms[rank], std::llround(parts[rank] * headroom) + rounding);
  return limits;
}

std::optional<Shortage> divide_experts(Layout& layout, const Sizes& rooms) {
  const std::int64_t rounding = rounding_bytes(layout);
  double total = 0;
  for (int rank = 0; rank < layout.ffn_ranks(); ++rank)
    total += static_cast<double>(layout.expert_bytes(rank));
  const int copies = layout.settings().expert_copies;
  std::vector<double> caps(rooms.size());
  std::ranges::transform(rooms, caps.begin(), [&](std::int64_t room) {
    const auto cap = static_cast<double>(std::max<std::int64_t>(room - rounding, 1));
    return copies > 1 ? std::min(cap, total / copies + 1) : cap;
  });
  if (const double missing = total - std::reduce(caps.begin(), caps.end()); missing > 0)
    return Shortage{std::llround(std::ceil(missing))};
  if (total == 0) return std::nullopt;

  const Sizes limits = limits_for(layout, rooms, caps, total);
  try {
    if (std::ranges::max(limits) > 0) layout.place_experts(limits);
  } catch (const Error&) {
    return Shortage{rounding};
  }
  return std::nullopt;
}

}  // namespace

std::vector<int> shares_for(std::span<const double> speeds) {
  constexpr int kSteps = 12;
  const double fastest = std::ranges::max(speeds);
  std::vector<int> shares;
  int divisor = 0;
  for (const double speed : speeds)
    divisor = std::gcd(divisor, shares.emplace_back(std::max(std::lround(kSteps * speed / fastest), 1L)));
  for (int& share : shares) share /= divisor;
  return shares;
}

Fit fit_experts(const std::shared_ptr<const ModelSizes>& model, Arrangement arrangement,
                const std::vector<Machine>& machines, const Workload& workload) {
  arrangement.options.settings.ffn_ranks = static_cast<int>(arrangement.ffn_machines.size());
  Fit fit{{model, arrangement, machines}, workload};
  const Sizes spare = spare_by_site(fit.layout, workload);
  const Sizes rooms = expert_rooms(fit.layout, spare);

  std::vector<int> with_room;
  for (int rank = 0; const int machine : arrangement.ffn_machines) {
    if (rooms[rank++] > 0 && spare[machine] > 0) with_room.push_back(machine);
  }
  if (with_room.size() < rooms.size() &&
      std::ssize(with_room) >= arrangement.options.settings.expert_copies) {
    arrangement.ffn_machines = with_room;
    return fit_experts(model, std::move(arrangement), machines, workload);
  }
  if (const auto tightest = std::ranges::min_element(spare); *tightest < 0) {
    fit.shortage = {-*tightest, fit.layout.sites()[tightest - spare.begin()]};
    return fit;
  }
  // If they can, the experts leave another twentieth for a KV cache that is larger than the workload's.
  Sizes beside_cache = spare;
  for (int rank = 0; rank < fit.layout.attention_ranks(); ++rank) {
    const int site = fit.layout.attention_site(rank);
    beside_cache[site] = spare[site] - fit.layout.sites()[site].memory_bytes / 20;
  }
  const Sizes smaller_rooms = expert_rooms(fit.layout, beside_cache);
  const bool leaves_cache = std::ranges::all_of(smaller_rooms, [](std::int64_t room) { return room > 0; });
  if (!leaves_cache || divide_experts(fit.layout, smaller_rooms))
    fit.shortage = divide_experts(fit.layout, rooms);
  return fit;
}

}  // namespace cleave::planning
