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
  for (const RankSlot& slot : membership.slots()) {
    if (slot.is_added || plan.is_on_gpu(slot.role)) continue;
    const auto is_stand_in = [&](const RankSlot& other) { return can_replace(slot, other, plan.settings); };
    membership.set_instruction_set(slot.id, fastest_common_set(is_stand_in, membership));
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
