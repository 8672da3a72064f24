#include "cluster/roster.hpp"

#include <algorithm>
#include <tuple>

#include <fmt/format.h>

namespace cleave {
namespace {

using protocol::Role;

constexpr int kMostAddedRanks = 1024;

/// "0-3, 6".
std::string as_runs(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::format("{}", fmt::join(runs, ", "));
}

[[noreturn]] void refuse(Role role, int vacant) {
  throw Error("the cluster has room for {} more {} ranks; see --local-ranks, and the front end's {}", vacant,
              word_for(role),
              role == Role::ffn ? "--ffn-ranks"
                                : "--data-parallel-size, of which its own --local-ranks must leave some");
}

}  // namespace

const char* word_for(Role role) { return role == Role::ffn ? "ffn" : "attention"; }

Roster::Roster(const ClusterPlan& plan, const protocol::HostFacts& own_host)
    : hosts{{kOwnHost, {own_host, kOwnHost}}}, plan_(plan) {
  const int ffn_ranks = plan.settings.ffn_ranks;
  for (int index = 0; index < ffn_ranks; ++index) seats.push_back({index, Role::ffn, index, index});
  for (int index = 0; index < plan.attention_ranks(); ++index)
    seats.push_back({ffn_ranks + index, Role::attention, index, index % shards()});
  for (const Role role : {Role::ffn, Role::attention}) fill(kOwnHost, role, plan.own_ranks(role));
}

void Roster::admit(HostId id, const protocol::Offer& offer) {
  if (plan_.is_on_gpu(offer.role) && offer.host.gpus.empty())
    throw Error("its ranks need GPUs, and it has none");
  const std::vector<Seat> before = seats;
  try {
    if (offer.role == Role::ffn) {
      seat_ffn_ranks(id, offer);
    } else {
      const int vacant = vacancies(Role::attention);
      if (vacant == 0 || offer.ranks > vacant) refuse(offer.role, vacant);
      check_whole_replicas(offer.ranks, shards());
      fill(id, offer.role, offer.ranks > 0 ? offer.ranks : vacant);
    }
  } catch (const Error&) {
    seats = before;
    throw;
  }
  hosts[id] = {offer.host};
}

int Roster::vacancies(Role role) const {
  return static_cast<int>(std::ranges::count_if(
      seats, [&](const Seat& seat) { return seat.role == role && !seat.is_added && !seat.host; }));
}

void Roster::fill(HostId host, Role role, int ranks) {
  for (Seat& seat : seats) {
    if (seat.role == role && !seat.host && ranks-- > 0) seat.host = host;
  }
}

/// A rank that already holds a part keeps it, even if another has taken its seat meanwhile.
void Roster::seat_ffn_ranks(HostId host, const protocol::Offer& offer) {
  const int vacant = vacancies(Role::ffn);
  int ranks = offer.ranks > 0 ? offer.ranks : std::max(vacant, 1);
  for (const int part : offer.parts) {
    if (ranks == 0 || part < 0 || part >= plan_.settings.ffn_ranks) continue;
    seat_ffn_rank(host, part);
    --ranks;
  }
  // Before the start, more ranks than planned are more likely a mistake than meant as replicas.
  const bool takes_more =
      plan_.settings.ffn_ranks > 0 && !plan_.has_fabric() && (vacant == 0 || !part_bytes.empty());
  if (ranks > vacancies(Role::ffn) && !takes_more) refuse(Role::ffn, vacant);
  for (; ranks > 0; --ranks) seat_ffn_rank(host, choose_part({offer.host}));
}

/// A vacancy if there is one. Of those that fit, it is the part with the fewest holders, and then the
/// largest.
int Roster::choose_part(const Host& host) const {
  const std::int64_t limit = expert_limit(host);
  const auto merit = [&](const Seat& planned) {
    const std::int64_t bytes = part_bytes.empty() ? 0 : part_bytes[planned.part];
    const auto holders = std::ranges::count_if(
        seats, [&](const Seat& seat) { return seat.is_ffn() && seat.host && seat.part == planned.part; });
    const bool fits = (limit == 0 || bytes <= limit) && host.can_run(planned.instruction_set);
    return std::tuple(!planned.host, fits, bytes > 0, -holders, bytes);
  };
  return std::ranges::max_element(std::span(seats).first(plan_.settings.ffn_ranks), {}, merit)->part;
}

void Roster::seat_ffn_rank(HostId host, int part) {
  if (!seats[part].host) {
    seats[part].host = host;
    return;
  }
  auto seat = std::ranges::find_if(seats, [](const Seat& each) { return each.is_added && !each.host; });
  if (seat == seats.end()) {
    const int id = static_cast<int>(seats.size());
    const int index = id - plan_.attention_ranks();
    if (index >= plan_.settings.ffn_ranks + kMostAddedRanks) refuse(Role::ffn, 0);
    seat = seats.insert(seats.end(), {.id = id, .index = index, .is_added = true});
  }
  seat->host = host;
  seat->part = part;
}

void Roster::release(HostId host) {
  for (Seat& seat : seats) {
    if (seat.host != host) continue;
    seat.host.reset();
    seat.gpu.reset();
    seat.occupant = {};
    seat.restarts = {};
  }
  hosts.erase(host);
}

bool Roster::is_full() const { return vacancies(Role::ffn) + vacancies(Role::attention) == 0; }

bool Roster::has_seats(HostId host) const { return std::ranges::count(seats, host, &Seat::host) > 0; }

bool Roster::needs_link(const Seat& first, const Seat& second) const {
  if (first.role != second.role) return true;
  return !first.is_ffn() && first.id != second.id && replica_of(first) == replica_of(second);
}

std::span<Seat> Roster::team_of(const Seat& seat) {
  return seat.is_ffn() ? std::span(seats).subspan(seat.id, 1)
                       : std::span(seats).subspan(seat.id - seat.part, shards());
}

int Roster::unheld_experts(const SeatTest& counts) const {
  std::vector<bool> is_held(plan_.settings.ffn_ranks);
  for (const Seat& seat : seats) {
    if (seat.is_ffn() && counts(seat)) is_held[seat.part] = true;
  }
  int unheld = 0;
  for (const auto& [parts, experts] : holder_sets) {
    if (std::ranges::none_of(parts, [&](int part) -> bool { return is_held[part]; })) unheld += experts;
  }
  return unheld;
}

std::string Roster::name_of(const Seat& seat) const {
  const HostId host = seat.host.value_or(kOwnHost);
  return fmt::format("{} rank {}{}", word_for(seat.role), seat.index,
                     host == kOwnHost ? "" : " on " + name_of(host));
}

std::string Roster::name_of(HostId host) const {
  const Host& found = hosts.at(host);
  return host == kOwnHost ? found.name : fmt::format("{} ({})", found.name, found.ip);
}

std::string Roster::name_those(const SeatTest& is_meant) const {
  std::vector<std::string> groups;
  for (const Role role : {Role::attention, Role::ffn}) {
    std::vector<int> indices;
    for (const Seat& seat : seats) {
      if (seat.role == role && is_meant(seat)) indices.push_back(seat.index);
    }
    if (!indices.empty())
      groups.push_back(
          fmt::format("{} rank{} {}", word_for(role), indices.size() > 1 ? "s" : "", as_runs(indices)));
  }
  return fmt::format("{}", fmt::join(groups, " and "));
}

std::string Roster::ranks_of(HostId host) const {
  return name_those([&](const Seat& seat) { return seat.host == host; });
}

}  // namespace cleave
