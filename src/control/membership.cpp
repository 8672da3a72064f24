#include "control/membership.hpp"

#include <algorithm>
#include <tuple>

#include <fmt/format.h>

namespace cleave::control {
namespace {

using protocol::Role;

constexpr int kMaxAddedRanks = 1024;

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

Membership::Membership(const planning::ClusterPlan& plan, const protocol::HostFacts& own_host)
    : hosts{{kOwnHost, {own_host, kOwnHost}}}, plan_(plan) {
  const int ffn_ranks = plan.settings.ffn_ranks;
  for (int index = 0; index < ffn_ranks; ++index) slots.push_back({index, Role::ffn, index, index});
  for (int index = 0; index < plan.attention_ranks(); ++index)
    slots.push_back({ffn_ranks + index, Role::attention, index, index % shards()});
  for (const Role role : {Role::ffn, Role::attention}) fill(kOwnHost, role, plan.own_ranks(role));
}

void Membership::admit(HostId id, const protocol::Offer& offer) {
  if (plan_.is_on_gpu(offer.role) && offer.host.gpus.empty())
    throw Error("its ranks need GPUs, and it has none");
  const std::vector<RankSlot> before = slots;
  try {
    if (offer.role == Role::ffn) {
      assign_ffn_ranks(id, offer);
    } else {
      const int vacant = vacancies(Role::attention);
      if (vacant == 0 || offer.ranks > vacant) refuse(offer.role, vacant);
      planning::check_whole_replicas(offer.ranks, shards());
      fill(id, offer.role, offer.ranks > 0 ? offer.ranks : vacant);
    }
  } catch (const Error&) {
    slots = before;
    throw;
  }
  hosts[id] = {offer.host};
}

int Membership::vacancies(Role role) const {
  return static_cast<int>(std::ranges::count_if(
      slots, [&](const RankSlot& slot) { return slot.role == role && !slot.is_added && !slot.host; }));
}

void Membership::fill(HostId host, Role role, int ranks) {
  for (RankSlot& slot : slots) {
    if (slot.role == role && !slot.host && ranks-- > 0) slot.host = host;
  }
}

/// A rank that already holds a part keeps it, even if another has taken its slot meanwhile.
void Membership::assign_ffn_ranks(HostId host, const protocol::Offer& offer) {
  const int vacant = vacancies(Role::ffn);
  int ranks = offer.ranks > 0 ? offer.ranks : std::max(vacant, 1);
  for (const int part : offer.parts) {
    if (ranks == 0 || part < 0 || part >= plan_.settings.ffn_ranks) continue;
    assign_ffn_rank(host, part);
    --ranks;
  }
  // Before the start, more ranks than planned are more likely a mistake than meant as replicas.
  const bool takes_more =
      plan_.settings.ffn_ranks > 0 && !plan_.has_fabric() && (vacant == 0 || !part_bytes.empty());
  if (ranks > vacancies(Role::ffn) && !takes_more) refuse(Role::ffn, vacant);
  for (; ranks > 0; --ranks) assign_ffn_rank(host, choose_part({offer.host}));
}

/// A vacancy if there is one. Of those that fit, it is the part with the fewest holders, and then the
/// largest.
int Membership::choose_part(const Host& host) const {
  const std::int64_t limit = expert_limit(host);
  const auto merit = [&](const RankSlot& planned) {
    const std::int64_t bytes = part_bytes.empty() ? 0 : part_bytes[planned.part];
    const auto holders = std::ranges::count_if(
        slots, [&](const RankSlot& slot) { return slot.is_ffn() && slot.host && slot.part == planned.part; });
    const bool fits = (limit == 0 || bytes <= limit) && host.can_run(planned.instruction_set);
    return std::tuple(!planned.host, fits, bytes > 0, -holders, bytes);
  };
  return std::ranges::max_element(std::span(slots).first(plan_.settings.ffn_ranks), {}, merit)->part;
}

void Membership::assign_ffn_rank(HostId host, int part) {
  if (!slots[part].host) {
    slots[part].host = host;
    return;
  }
  auto slot = std::ranges::find_if(slots, [](const RankSlot& each) { return each.is_added && !each.host; });
  if (slot == slots.end()) {
    const int id = static_cast<int>(slots.size());
    const int index = id - plan_.attention_ranks();
    if (index >= plan_.settings.ffn_ranks + kMaxAddedRanks) refuse(Role::ffn, 0);
    slot = slots.insert(slots.end(), {.id = id, .index = index, .is_added = true});
  }
  slot->host = host;
  slot->part = part;
}

void Membership::release(HostId host) {
  for (RankSlot& slot : slots) {
    if (slot.host != host) continue;
    slot.host.reset();
    slot.gpu.reset();
    slot.process = {};
    slot.restarts = {};
  }
  hosts.erase(host);
}

bool Membership::is_full() const { return vacancies(Role::ffn) + vacancies(Role::attention) == 0; }

bool Membership::has_slots(HostId host) const { return std::ranges::count(slots, host, &RankSlot::host) > 0; }

bool Membership::needs_link(const RankSlot& first, const RankSlot& second) const {
  if (first.role != second.role) return true;
  return !first.is_ffn() && first.id != second.id && replica_of(first) == replica_of(second);
}

std::span<RankSlot> Membership::team_of(const RankSlot& slot) {
  return slot.is_ffn() ? std::span(slots).subspan(slot.id, 1)
                       : std::span(slots).subspan(slot.id - slot.part, shards());
}

int Membership::unheld_experts(const SlotFilter& counts) const {
  std::vector<bool> is_held(plan_.settings.ffn_ranks);
  for (const RankSlot& slot : slots) {
    if (slot.is_ffn() && counts(slot)) is_held[slot.part] = true;
  }
  int unheld = 0;
  for (const auto& [parts, experts] : holder_sets) {
    if (std::ranges::none_of(parts, [&](int part) -> bool { return is_held[part]; })) unheld += experts;
  }
  return unheld;
}

std::string Membership::name_of(const RankSlot& slot) const {
  const HostId host = slot.host.value_or(kOwnHost);
  return fmt::format("{} rank {}{}", word_for(slot.role), slot.index,
                     host == kOwnHost ? "" : " on " + name_of(host));
}

std::string Membership::name_of(HostId host) const {
  const Host& found = hosts.at(host);
  return host == kOwnHost ? found.name : fmt::format("{} ({})", found.name, found.ip);
}

std::string Membership::name_those(const SlotFilter& is_meant) const {
  std::vector<std::string> groups;
  for (const Role role : {Role::attention, Role::ffn}) {
    std::vector<int> indices;
    for (const RankSlot& slot : slots) {
      if (slot.role == role && is_meant(slot)) indices.push_back(slot.index);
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
