#include "control/expert_mover.hpp"

#include <algorithm>
#include <functional>

#include "base/log.hpp"
#include "control/deployment.hpp"

namespace cleave::control {

using placement::Party;

void ExpertMover::reconcile(const Settings& settings, bool is_stopping) {
  const auto has_drained = [this](const RankSlot& slot) {
    return slot.is_ffn() || !slot.is_loaded() || has_placed(slot);
  };
  if (phase_ == Phase::draining && std::ranges::all_of(membership_.slots(), has_drained)) drop();
  if (phase_ != Phase::draining) {
    std::vector<Party> parties = find_parties(is_stopping);
    if (std::exchange(parties_, std::move(parties)) != parties_) load(settings);
  }
  if (phase_ == Phase::loading) switch_when_loaded();

  for (const RankSlot& slot : membership_.slots()) {
    const placement::Placement& placement = membership_.placement_for(slot);
    if (!slot.is_loaded() || slot.process.sent_version == placement.version()) continue;
    membership_.record_placement_sent(slot.id);
    outbox_.command(slot, protocol::Place{placement});
  }
}

std::vector<Party> ExpertMover::find_parties(bool is_stopping) const {
  const auto stays = [this](const RankSlot& slot) {
    return slot.host && !membership_.host_of(slot).leaves_by;
  };
  const auto may_take = [&](const RankSlot* slot) {
    return stays(*slot) && slot->is_loaded() && slot->process.connected_at && !slot->takes_no_experts;
  };
  // With no replica left, requests wait whatever moves, and a shard's successor wants its experts beside it.
  const bool keeps_serving = readiness_.has_replica(stays);
  std::vector<Party> parties(membership_.partitions());
  for (int partition = 0; Party & party : parties) {
    const std::vector<const RankSlot*> ranks = membership_.ranks_with(partition);
    party.may_take = !ranks.empty() && std::ranges::all_of(ranks, may_take);
    party.is_new = !is_stopping && party.may_take && ranks.front()->awaits_share;
    party.may_give = ranks.size() <= 1;  // otherwise its experts would lose a copy
    party.leaves = keeps_serving && (!is_stopping || ranks.empty()) &&
                   membership_.partition_bytes(partition) > 0 &&
                   std::ranges::none_of(ranks, [&](const RankSlot* slot) { return stays(*slot); });
    party.machine = ranks.empty() ? -1 : membership_.machine_of(*ranks.front()).value_or(-1);
    party.kernels = membership_.instruction_set_of(partition);
    ++partition;
  }
  // A planned rank that is lost is waited for, unless it was leaving, or a host has just brought more room.
  const bool has_newcomer = std::ranges::any_of(parties, &Party::is_new);
  for (int partition = 0; partition < plan_.settings.ffn_ranks; ++partition) {
    const bool was_leaving = phase_ == Phase::loading && parties_[partition].leaves;
    parties[partition].leaves &= has_newcomer || was_leaving || !membership_.ranks_with(partition).empty();
  }
  if (!has_newcomer && std::ranges::none_of(parties, &Party::leaves)) parties.clear();
  return parties;
}

/// Plans a move, in place of any that is loading.
void ExpertMover::load(const Settings& settings) {
  const placement::Placement& placement = membership_.placement();
  std::vector<Party> parties = parties_;
  const bool has_leaver = std::ranges::any_of(parties, &Party::leaves);
  const auto is_taker = [&](const RankSlot& slot) {
    return slot.is_ffn() && slot.host && !parties.empty() &&
           (has_leaver ? parties[slot.partition].may_take : parties[slot.partition].is_new);
  };
  for (int partition = 0; Party & party : parties)
    party.room_bytes = room_for_experts(partition++, is_taker, plan_, settings, membership_);
  target_ = parties.empty() ? placement : move_experts(placement, plan_.weights.of_expert, parties);
  target_bytes_ = target_.bytes_by_holder(plan_.weights.of_expert);

  for (const RankSlot& slot : membership_.slots()) {
    if (!slot.is_ffn() || !(slot.host || membership_.is_awaited(slot)) || parties.empty()) continue;
    const Party& party = parties[slot.partition];
    if (party.is_new && target_bytes_[slot.partition] == 0 && slot.is_added) {
      refuse(
          slot,
          fmt::format("no expert can move there: it has room for {} (see --expert-memory), and can take only "
                      "those of its instruction set that have no stand-in and no copy on its machine",
                      format_byte_size(party.room_bytes)));
    } else if (party.is_new && target_bytes_[slot.partition] == 0) {
      membership_.end_wait_for_share(slot.id);
    }
    if (party.leaves && target_bytes_[slot.partition] > 0)
      log::info("no other rank can take the experts of {}", membership_.name_of(slot));
  }
  if (target_ == placement) {
    if (std::exchange(phase_, Phase::idle) == Phase::idle) return;
    log::info("the move of experts is called off");
    return membership_.hold_also(placement);
  }
  membership_.hold_also(target_);
  phase_ = Phase::loading;
  began_at_ = timers_.now();
  log::info("moving experts to {}",
            membership_.name_those(std::bind_front(&ExpertMover::takes_experts, this)));
}

void ExpertMover::switch_when_loaded() {
  bool is_loaded = true;
  for (const RankSlot& slot : membership_.slots()) {
    if (!takes_experts(slot) || (has_placed(slot) && readiness_.is_connected(slot))) continue;
    is_loaded = false;
    if (timers_.is_due(began_at_ + plan_.startup_timeout_seconds))
      refuse(slot,
             fmt::format("it was not ready in {} s, the --startup-timeout", plan_.startup_timeout_seconds));
  }
  if (!is_loaded) return;
  membership_.route_by(target_);
  phase_ = Phase::draining;
  timers_.reconcile_soon();
}

void ExpertMover::drop() {
  membership_.hold_also(membership_.placement());
  phase_ = Phase::idle;
  parties_.clear();
  log::info("the experts have moved in {:.1f} s, and the placement has version {}", timers_.now() - began_at_,
            membership_.placement().version());
}

void ExpertMover::refuse(const RankSlot& slot, std::string cause) {
  log::warning("{} takes no more experts: {}", membership_.name_of(slot), cause);
  membership_.exclude_from_moves(slot.id);
  membership_.end_wait_for_share(slot.id);
  refusals_.push_back({slot.id, std::move(cause)});
  timers_.reconcile_soon();
}

bool ExpertMover::has_placed(const RankSlot& slot) const {
  return slot.process.placed_version == membership_.placement_for(slot).version();
}

bool ExpertMover::takes_experts(const RankSlot& slot) const {
  return slot.is_ffn() && slot.host &&
         membership_.held_bytes(slot.partition) > membership_.partition_bytes(slot.partition);
}

/// After a switch any FFN rank may still owe replies, and the next move may be for it.
bool ExpertMover::needs(HostId host) const {
  return phase_ != Phase::idle && std::ranges::any_of(membership_.slots(), [&](const RankSlot& slot) {
           return slot.host == host && slot.is_ffn() && membership_.held_bytes(slot.partition) > 0 &&
                  (phase_ == Phase::draining || target_bytes_[slot.partition] == 0);
         });
}

}  // namespace cleave::control
