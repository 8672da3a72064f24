// Which FFN rank has which expert partition, and which experts each partition has.
#include <algorithm>
#include <ranges>
#include <tuple>

#include "control/membership.hpp"
#include "placement/moves.hpp"

namespace cleave::control {

void Membership::set_placement(placement::Placement placement) {
  while (placement.ffn_ranks() < partitions()) placement = with_new_partition(placement);
  held_ = placement_ = std::move(placement);
  holder_sets_ = placement_.holder_sets();
  const std::vector<std::int64_t> bytes = placement_.bytes_by_holder(plan_.weights.of_expert);
  for (int index = 0; Partition & partition : partitions_)
    partition.bytes = partition.held_bytes = bytes[index++];
  for (RankSlot& slot : slots_) slot.awaits_share = slot.is_ffn() && slot.host && is_spare(slot.partition);
}

void Membership::route_by(placement::Placement placement) {
  placement_ = std::move(placement);
  holder_sets_ = placement_.holder_sets();
  const std::vector<std::int64_t> bytes = placement_.bytes_by_holder(plan_.weights.of_expert);
  for (RankSlot& slot : slots_) {
    if (!slot.is_ffn() || !slot.host) continue;
    slot.most_expert_bytes = std::max(slot.most_expert_bytes, partition_bytes(slot.partition));
    slot.awaits_share = slot.awaits_share && bytes[slot.partition] == 0;
  }
  for (int index = 0; Partition & partition : partitions_) partition.bytes = bytes[index++];
}

/// One that no move has changed is better made anew. In the middle of a move, experts have too many holders.
void Membership::recall(const placement::Placement& placement) {
  const int version = former_placement_ ? former_placement_->version() : 1;
  if (placement.version() <= version || placement.ffn_ranks() < plan_.settings.ffn_ranks ||
      !placement.succeeds({plan_.shape.layers, plan_.settings.placement_options()}))
    return;
  for (const placement::Placement::Layer& layer : placement.table().layers) {
    for (const std::vector<int>& holders : std::span(layer.holders).first(layer.routed_experts)) {
      if (holders.front() != placement.attention_holder() &&
          std::ssize(holders) != plan_.settings.expert_copies)
        return;
    }
  }
  former_placement_ = placement;
  partitions_.resize(std::max(partitions(), placement.ffn_ranks()));
}

bool Membership::can_resume() const {
  const auto has_rank = [this](int partition) { return !ranks_with(partition).empty(); };
  return former_placement_ && vacancies(Role::attention) == 0 &&
         std::ranges::all_of(former_placement_->holder_sets(),
                             [&](const auto& set) { return std::ranges::all_of(set.first, has_rank); });
}

void Membership::hold_also(const placement::Placement& other) {
  held_ = union_of(placement_, other, held_.version() + 1);
  const std::vector<std::int64_t> bytes = held_.bytes_by_holder(plan_.weights.of_expert);
  for (int partition = 0; partition < partitions(); ++partition)
    partitions_[partition].held_bytes = bytes[partition];
}

/// A rank that has already loaded a planned partition keeps it, even if another has taken its slot meanwhile,
/// unless that other serves, and a vacancy has experts with no rank. The number of an added one may have been
/// given to other experts since.
void Membership::assign_ffn_ranks(HostId host, const protocol::Offer& offer) {
  const bool may_add = plan_.settings.ffn_ranks > 0 && !plan_.is_on_gpu(Role::ffn);
  if (offer.placement && may_add && !has_placement()) recall(*offer.placement);
  const int vacant = vacancies(Role::ffn);
  int ranks = offer.ranks > 0 ? offer.ranks : std::max(vacant, 1);
  for (const int partition : offer.partitions) {
    if (ranks == 0 || partition < 0 || partition >= partitions()) continue;
    const bool is_outdated = (has_placement() && is_spare(partition)) || !ranks_with(partition).empty();
    if (partition >= plan_.settings.ffn_ranks && is_outdated) continue;
    if (std::ranges::any_of(ranks_with(partition), &RankSlot::is_loaded) && can_fill_gap(offer)) continue;
    assign_ffn_rank(host, partition);
    --ranks;
  }
  // Before the start, more ranks than planned are more likely a mistake than meant as copies.
  const bool takes_more = plan_.settings.ffn_ranks > 0 && !plan_.has_fabric() &&
                          (vacant == 0 || has_placement() || (offer.takes_share && may_add));
  if (ranks > vacancies(Role::ffn) && !takes_more) refuse(Role::ffn, vacant);
  for (; ranks > 0; --ranks) assign_ffn_rank(host, choose_partition(offer));
}

/// Whether a planned partition that would fit a host has experts, and no rank.
bool Membership::can_fill_gap(const protocol::Offer& offer) const {
  return std::ranges::any_of(std::views::iota(0, plan_.settings.ffn_ranks), [&](int partition) {
    return partition_bytes(partition) > 0 && ranks_with(partition).empty() && fits({offer.host}, partition);
  });
}

bool Membership::fits(const Host& host, int partition) const {
  const std::int64_t limit = expert_limit(host);
  const std::int64_t bytes = partition_bytes(partition);
  return (limit == 0 || bytes <= limit) && bytes <= host.free_memory_bytes &&
         host.can_run(instruction_set_of(partition));
}

/// Prefers a vacancy, then a partition that fits the host, that is on its disk, that has the fewest ranks,
/// and that is largest. In place of a copy, a host gets a new partition if it asks for a share or has no room
/// for a copy.
int Membership::choose_partition(const protocol::Offer& offer) {
  const Host host{offer.host};
  const auto is_vacant = [&](int partition) {
    if (partition < plan_.settings.ffn_ranks) return !slots_[partition].host;
    return !is_spare(partition) && ranks_with(partition).empty() && fits(host, partition);
  };
  const auto merit = [&](int partition) {
    const std::int64_t bytes = partition_bytes(partition);
    const bool is_cached = is_vacant(partition) && std::ranges::count(offer.cached_partitions, partition) > 0;
    return std::tuple(is_vacant(partition), is_vacant(partition) || !is_spare(partition),
                      fits(host, partition), bytes > 0, is_cached, -std::ssize(ranks_with(partition)), bytes);
  };
  const int best = std::ranges::max(std::views::iota(0, partitions()), {}, merit);
  if (is_vacant(best) || plan_.is_on_gpu(Role::ffn) || (!offer.takes_share && fits(host, best))) return best;
  return add_partition(host).value_or(best);
}

/// It gets the kernels of the largest partition that can give it experts. Nothing if there is none.
std::optional<int> Membership::add_partition(const Host& host) {
  const auto all = std::views::iota(0, partitions());
  const auto bytes_to_give = [&](int partition) {
    const bool can_give = ranks_with(partition).size() <= 1 && host.can_run(instruction_set_of(partition));
    return can_give ? partition_bytes(partition) : 0;
  };
  const int giver = std::ranges::max(all, {}, bytes_to_give);
  int added = plan_.settings.ffn_ranks;
  while (added < partitions() && (!is_spare(added) || !ranks_with(added).empty())) ++added;
  if ((has_placement() && bytes_to_give(giver) == 0) || added == protocol::kMaxRanksPerRole)
    return std::nullopt;
  if (added == partitions()) {
    partitions_.emplace_back();
    if (!has_placement()) return added;
    held_ = with_new_partition(held_);
    route_by(with_new_partition(placement_));
  }
  partitions_[added].instruction_set = instruction_set_of(giver);
  return added;
}

void Membership::assign_ffn_rank(HostId host, int partition) {
  constexpr int kMaxAddedRanks = 1024;
  auto slot = std::ranges::find_if(slots_, [&](const RankSlot& each) {
    return each.is_ffn() && !each.host && each.partition == partition;
  });
  if (slot == slots_.end()) {
    slot = std::ranges::find_if(
        slots_, [&](const RankSlot& each) { return each.is_added && !each.host && !is_awaited(each); });
  }
  if (slot == slots_.end()) {
    const int id = static_cast<int>(slots_.size());
    const int index = id - plan_.attention_ranks();
    if (index >= plan_.settings.ffn_ranks + kMaxAddedRanks) refuse(Role::ffn, 0);
    slot = slots_.insert(slots_.end(), {.id = id, .index = index, .is_added = true});
  }
  slot->host = host;
  slot->partition = partition;
  slot->awaits_share = is_spare(partition);
}

std::vector<const RankSlot*> Membership::ranks_with(int partition) const {
  std::vector<const RankSlot*> ranks;
  for (const RankSlot& slot : slots_) {
    if (slot.is_ffn() && slot.host && slot.partition == partition) ranks.push_back(&slot);
  }
  return ranks;
}

/// The first placement of a small model may leave a planned partition empty.
bool Membership::is_spare(int partition) const {
  return partition_bytes(partition) == 0 &&
         (partition >= plan_.settings.ffn_ranks || placement_.version() > 1);
}

int Membership::unheld_experts(const SlotFilter& filter) const {
  std::vector<bool> is_held(partitions_.size());
  for (const RankSlot& slot : slots_) {
    if (slot.is_ffn() && filter(slot)) is_held[slot.partition] = true;
  }
  int unheld = 0;
  for (const auto& [partitions, experts] : holder_sets_) {
    if (std::ranges::none_of(partitions, [&](int partition) -> bool { return is_held[partition]; }))
      unheld += experts;
  }
  return unheld;
}

}  // namespace cleave::control
