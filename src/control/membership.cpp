#include "control/membership.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include <fmt/format.h>

namespace cleave::control {
namespace {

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

}  // namespace

const char* word_for(Role role) { return role == Role::ffn ? "ffn" : "attention"; }

void Membership::refuse(Role role, int vacant) {
  throw Error("the cluster has room for {} more {} ranks; see --local-ranks, and the front end's {}", vacant,
              word_for(role),
              role == Role::ffn ? "--ffn-ranks"
                                : "--data-parallel-size, of which its own --local-ranks must leave some");
}

Membership::Membership(const ClusterPlan& plan, const protocol::HostFacts& own_host)
    : plan_(plan), hosts_{{kOwnHost, {own_host, kOwnHost}}}, partitions_(plan.settings.ffn_ranks) {
  const int ffn_ranks = plan.settings.ffn_ranks;
  for (int index = 0; index < ffn_ranks; ++index)
    slots_.push_back({.id = index, .index = index, .partition = index});
  for (int index = 0; index < plan.attention_ranks(); ++index)
    slots_.push_back({ffn_ranks + index, Role::attention, index, index % shards()});
  for (const Role role : {Role::ffn, Role::attention}) fill(kOwnHost, role, plan.own_ranks(role));
}

void Membership::admit(HostId id, Host host, const protocol::Offer& offer) {
  if (plan_.is_on_gpu(offer.role) && offer.host.gpus.empty())
    throw Error("its ranks need GPUs, and it has none");
  const std::vector<RankSlot> before = slots_;
  try {
    if (offer.role == Role::ffn) {
      assign_ffn_ranks(id, offer);
    } else {
      assign_attention_ranks(id, offer);
    }
  } catch (const Error&) {
    slots_ = before;
    throw;
  }
  hosts_[id] = std::move(host);
}

int Membership::vacancies(Role role) const {
  return static_cast<int>(std::ranges::count_if(
      slots_, [&](const RankSlot& slot) { return slot.role == role && !slot.is_added && !slot.host; }));
}

bool Membership::is_awaited(const RankSlot& slot) const {
  if (slot.host || !slot.is_ffn()) return !slot.host;
  if (!slot.is_added) return !is_spare(slot.partition);
  return slot.partition >= plan_.settings.ffn_ranks && partition_bytes(slot.partition) > 0 &&
         ranks_with(slot.partition).empty();
}

bool Membership::is_needed_to_start(const RankSlot& slot) const {
  if (!slot.host) return is_awaited(slot);
  return !slot.is_added ||
         (partition_bytes(slot.partition) > 0 && ranks_with(slot.partition).front() == &slot);
}

bool Membership::has_room_for(const protocol::Offer& offer) const {
  const auto is_first = [&](const RankSlot& slot) {
    return slot.role == offer.role && !slot.host && slot.shard == offer.first_shard.value_or(slot.shard);
  };
  return vacancies(offer.role) >= std::max(offer.ranks, 1) && std::ranges::any_of(slots_, is_first);
}

void Membership::fill(HostId host, Role role, int ranks) {
  for (RankSlot& slot : slots_) {
    if (slot.role == role && !slot.host && ranks-- > 0) slot.host = host;
  }
}

/// A host gets the shards that it asks for. If it names none, it gets those that it had, whose weights it
/// may have on its disk, and then any.
void Membership::assign_attention_ranks(HostId host, const protocol::Offer& offer) {
  const int vacant = vacancies(Role::attention);
  const int first = offer.first_shard.value_or(0);
  if (first >= shards()) {
    throw Error("--tensor-parallel-rank is {}, but the front end's --tensor-parallel-size of {} ends at {}",
                first, shards(), shards() - 1);
  }
  if (vacant == 0 || offer.ranks > vacant) refuse(offer.role, vacant);
  const int ranks = offer.ranks > 0 ? offer.ranks : vacant;
  std::vector<int> wanted;
  if (!offer.first_shard) {
    const std::vector<int>& former = offer.cached_partitions;
    const int left = std::ssize(former) == ranks ? take_shards(host, former, ranks) : ranks;
    for (int index = 0; index < plan_.attention_ranks(); ++index) wanted.push_back(index % shards());
    take_shards(host, wanted, left);
    return;
  }
  for (int index = first; index < (offer.ranks > 0 ? first + ranks : shards()); ++index)
    wanted.push_back(index % shards());
  const std::string vacancies = name_those([](const RankSlot& slot) { return !slot.is_ffn() && !slot.host; });
  const int left = take_shards(host, wanted, ranks);
  const auto is_first = [&](const RankSlot& slot) { return slot.host == host && slot.shard == first; };
  if ((offer.ranks > 0 && left > 0) || std::ranges::none_of(slots_, is_first)) {
    throw Error("--tensor-parallel-rank is {}, but another host has {}; the cluster has room for {}", first,
                offer.ranks > 1 ? "one of the ranks from there on" : "that rank", vacancies);
  }
}

/// Fills up to `ranks` vacant slots of the `wanted` shards, and returns how many are left. A host's ranks
/// stay together, and go to the fullest replica that they fit, so that whole replicas are left for other
/// hosts.
int Membership::take_shards(HostId host, std::vector<int> wanted, int ranks) {
  const auto is_wanted = [&](const RankSlot& slot) {
    return !slot.host && std::ranges::count(wanted, slot.shard) > 0;
  };
  const auto merit = [&](int index) {
    return std::pair(std::min<std::int64_t>(std::ranges::count_if(replica(index), is_wanted), ranks),
                     -std::ranges::count(replica(index), std::optional<HostId>(), &RankSlot::host));
  };
  while (true) {
    const int best = std::ranges::max(std::views::iota(0, replicas()), {}, merit);
    if (merit(best).first == 0) return ranks;
    for (const RankSlot& slot : replica(best)) {
      if (ranks == 0 || !is_wanted(slot)) continue;
      wanted.erase(std::ranges::find(wanted, slot.shard));
      slots_[slot.id].host = host;
      --ranks;
    }
  }
}

bool Membership::spans_machines(const RankSlot& slot) const {
  return std::ranges::any_of(restart_group(slot),
                             [&](const RankSlot& other) { return machine_of(other) != machine_of(slot); });
}

std::vector<int> Membership::shards_beside(const RankSlot& ffn, const RankSlot& attention) const {
  std::vector<int> shards;
  for (const RankSlot& slot : restart_group(attention)) {
    if (machine_of(ffn) && machine_of(slot) == machine_of(ffn)) shards.push_back(slot.shard);
  }
  return shards;
}

bool Membership::needs_link(const RankSlot& first, const RankSlot& second) const {
  if (first.role != second.role) return true;
  return !first.is_ffn() && first.id != second.id && replica_of(first) == replica_of(second);
}

std::string Membership::name_of(const RankSlot& slot) const {
  const HostId host = slot.host.value_or(kOwnHost);
  return fmt::format("{} rank {}{}", word_for(slot.role), slot.index,
                     host == kOwnHost ? "" : " on " + name_of(host));
}

std::string Membership::name_of(HostId host) const {
  const Host& found = hosts_.at(host);
  return host == kOwnHost ? found.name : fmt::format("{} ({})", found.name, found.ip);
}

std::string Membership::name_those(const SlotFilter& filter) const {
  std::vector<std::string> groups;
  for (const Role role : {Role::attention, Role::ffn}) {
    std::vector<int> indices;
    for (const RankSlot& slot : slots_) {
      if (slot.role == role && filter(slot)) indices.push_back(slot.index);
    }
    if (!indices.empty())
      groups.push_back(
          fmt::format("{} rank{} {}", word_for(role), indices.size() > 1 ? "s" : "", as_runs(indices)));
  }
  return fmt::format("{}", fmt::join(groups, " and "));
}

std::string Membership::ranks_of(HostId host) const {
  return name_those([&](const RankSlot& slot) { return slot.host == host; });
}

}  // namespace cleave::control
