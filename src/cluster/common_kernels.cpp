#include "cluster/common_kernels.hpp"

#include <algorithm>
#include <set>

#include "base/log.hpp"

namespace cleave {
namespace {

/// Any replica may take a request. FFN ranks stand in for each other if they hold the same experts.
bool can_replace(const Seat& first, const Seat& second, const Settings& settings) {
  if (first.role != second.role) return false;
  return !first.is_ffn() || first.part == second.part || settings.expert_replicas > 1 ||
         settings.shared_experts_on_ffn;
}

std::string fastest_common_set(const SeatTest& is_among, const Roster& roster) {
  std::optional<protocol::InstructionSets> common;
  for (const Seat& seat : roster.seats) {
    if (!seat.host || !is_among(seat)) continue;
    const Host& host = roster.host_of(seat);
    if (!common) common = host.instruction_sets;
    std::erase_if(*common, [&](const std::string& set) { return !host.can_run(set); });
  }
  return common && !common->empty() ? common->back() : "";
}

}  // namespace

void choose_common_kernels(const ClusterPlan& plan, Roster& roster) {
  for (Seat& seat : roster.seats) {
    if (seat.is_added || plan.is_on_gpu(seat.role)) continue;
    seat.instruction_set = fastest_common_set(
        [&](const Seat& other) { return can_replace(seat, other, plan.settings); }, roster);
  }
  std::set<std::pair<std::optional<HostId>, std::string>> mentioned;
  for (const Seat& seat : roster.seats) {
    const std::string& set = roster.instruction_set_of(seat);
    if (!seat.host || set.empty() || set == roster.host_of(seat).instruction_sets.back()) continue;
    if (!mentioned.emplace(seat.host, set).second) continue;
    log::info(
        "{} could run {} kernels, and uses {} so that it gives the bits of the ranks that can replace it",
        roster.name_of(seat), roster.host_of(seat).instruction_sets.back(), set);
  }
}

void check_common_kernels(HostId host, const Roster& roster) {
  for (const Seat& seat : roster.seats) {
    const std::string& set = roster.instruction_set_of(seat);
    if (seat.host != host || roster.host_of(seat).can_run(set)) continue;
    throw Error(
        "{} rank {} has been computed with {} kernels, which this host cannot run, and others would "
        "change the bits; to use this host, start the cluster again with CLEAVE_ISA={} on every machine",
        word_for(seat.role), seat.index, set,
        fastest_common_set([](const Seat& /*seat*/) { return true; }, roster));
  }
}

}  // namespace cleave
