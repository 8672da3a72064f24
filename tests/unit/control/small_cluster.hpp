#pragma once

#include <optional>
#include <string>
#include <vector>

#include "control/deployment.hpp"

namespace cleave::control {

/// Eight experts of 1 GiB, and attention ranks of 1 GiB.
inline planning::ClusterPlan plan_of(int replicas, int ffn_ranks) {
  planning::ClusterPlan plan;
  plan.role = planning::HostRole::attention;
  plan.replicas = replicas;
  plan.settings.ffn_ranks = ffn_ranks;
  plan.shape.layers = {{.experts = 8, .routes_per_token = 2, .expert_parameters = 1}};
  plan.weights.of_expert = {std::vector<std::int64_t>(8, kGiB)};
  plan.weights.of_shard = {kGiB};
  return plan;
}

inline protocol::HostFacts host(const std::string& name, int free_gibibytes,
                                std::vector<NumaNode> numa_nodes = {{0, 8}}) {
  return {.name = name,
          .ip = "ip of " + name,
          .cores = count_cores(numa_nodes),
          .numa_nodes = std::move(numa_nodes),
          .free_memory_bytes = free_gibibytes * kGiB};
}

inline HostId join(Membership& membership, const protocol::HostFacts& facts, protocol::Role role, int ranks,
                   std::optional<HostId> beside = {}, std::vector<int> partitions = {}) {
  const HostId id = membership.hosts().rbegin()->first + 1;
  membership.admit(id, {facts}, {role, ranks, std::move(partitions), facts});
  membership.set_machine(id, beside.value_or(id));
  return id;
}

template <typename Field>
std::vector<Field> each(planning::ClusterPlan plan, Membership& membership,
                        Field protocol::Assignment::* field) {
  const protocol::Settings settings = deploy(plan, membership);
  std::vector<Field> values(membership.slots().size());
  for (const RankSlot& slot : membership.slots())
    values[slot.id] = assignment_of(slot, plan, settings, membership).*field;
  return values;
}

}  // namespace cleave::control
