#include "control/common_isa.hpp"

#include <set>

#include "base/log.hpp"

namespace cleave::control {
namespace {

/// Any replica may take a request. FFN ranks stand in for each other if they hold the same experts.
bool can_replace(const RankSlot& first, const RankSlot& second, const Settings& settings) {
  if (first.role != second.role) return false;
  return !first.is_ffn() || first.partition == second.partition || settings.expert_copies > 1 ||
         settings.shared_experts_on_ffn;
}

std::string fastest_common_set(const SlotFilter& is_among, const Membership& membership) {
  std::optional<protocol::InstructionSets> common;
  for (const RankSlot& slot : membership.slots()) {
    if (!slot.host || !is_among(slot)) continue;
    const Host& host = membership.host_of(slot);
    if (!common) common = host.instruction_sets;
    std::erase_if(*common, [&](const std::string& set) { return !host.can_run(set); });
  }
  return common && !common->empty() ? common->back() : "";
}

}  // namespace

void choose_common_isa(const ClusterPlan& plan, Membership& membership) {
  std::vector<std::string> of_partitions;
  for (const RankSlot& slot : membership.slots()) {
    if (!slot.host || plan.is_on_gpu(slot.role)) continue;
    if (slot.is_added && slot.partition < plan.settings.ffn_ranks && membership.slots()[slot.partition].host)
      continue;
    const auto is_stand_in = [&](const RankSlot& other) { return can_replace(slot, other, plan.settings); };
    // Experts move only between equal sets, so an added partition follows another where it can.
    const auto followed = std::ranges::find_if(of_partitions, [&](const std::string& set) {
      return slot.is_added &&
             std::ranges::all_of(membership.ranks_with(slot.partition), [&](const RankSlot* rank) {
               return membership.host_of(*rank).can_run(set);
             });
    });
    membership.set_instruction_set(
        slot.id, followed != of_partitions.end() ? *followed : fastest_common_set(is_stand_in, membership));
    if (slot.is_ffn()) of_partitions.push_back(membership.instruction_set_of(slot));
  }
  for (const RankSlot& slot : membership.slots().first(of_partitions.empty() ? 0 : plan.settings.ffn_ranks)) {
    if (membership.ranks_with(slot.partition).empty())
      membership.set_instruction_set(slot.id, of_partitions.front());
  }
  std::set<std::pair<std::optional<HostId>, std::string>> mentioned;
  for (const RankSlot& slot : membership.slots()) {
    const std::string& set = membership.instruction_set_of(slot);
    if (!slot.host || set.empty() || set == membership.host_of(slot).instruction_sets.back()) continue;
    if (!mentioned.emplace(slot.host, set).second) continue;
    log::info(
        "{} could run {} kernels, and uses {} so that it gives the bits of the ranks that can replace it",
        membership.name_of(slot), membership.host_of(slot).instruction_sets.back(), set);
  }
}

void check_common_isa(HostId host, const Membership& membership) {
  for (const RankSlot& slot : membership.slots()) {
    const std::string& set = membership.instruction_set_of(slot);
    if (slot.host != host || membership.host_of(slot).can_run(set)) continue;
    throw Error(
        "{} rank {} has been computed with {} kernels, which this host cannot run, and others would "
        "change the bits; to use this host, start the cluster again with CLEAVE_ISA={} on every machine",
        word_for(slot.role), slot.index, set, fastest_common_set(any_slot, membership));
  }
}

}  // namespace cleave::control
