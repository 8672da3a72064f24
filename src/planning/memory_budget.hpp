#pragma once

#include <span>
#include <string>
#include <vector>

#include "planning/cluster_plan.hpp"

namespace cleave::planning {

/// A pool of memory that some ranks share, a machine's or a GPU's, and what must fit in it.
struct MemoryNeed {
  std::int64_t free_bytes = 0;
  std::int64_t fixed_bytes = 0;  // weights, processes and pinned windows
  std::vector<int> attention_shards;
  std::vector<int> ffn_partitions;
  std::vector<int> links;  // for each copy of a link's buffers, the partition of its FFN rank
  bool is_gpu = false;
  std::string place;  // for messages: " on ..."

  void add_rank(protocol::Role role, int shard_or_partition, std::int64_t weight_bytes) {
    (role == protocol::Role::ffn ? ffn_partitions : attention_shards).push_back(shard_or_partition);
    fixed_bytes += weight_bytes;
  }
};

/// Sets the size of a step and of the KV cache, unless the user has, to what fits all of `needs`. Throws if
/// nothing does.
void fit_to_memory(const ClusterPlan& plan, const Placement& placement, std::span<const MemoryNeed> needs,
                   Settings& settings);

/// What each attention rank of `need` gets for resident experts, beside the step and the KV cache of
/// `settings`.
std::int64_t resident_bytes(const ClusterPlan& plan, const MemoryNeed& need, const Settings& settings);

/// What a pool has left beside the step and the KV caches of `settings`. Throws unless those fit.
std::int64_t unused_bytes(const ClusterPlan& plan, const Placement& placement, const MemoryNeed& need,
                          const Settings& settings);

/// Throws unless the step and the KV cache of `settings` fit.
void check_memory(const ClusterPlan& plan, const Placement& placement, const MemoryNeed& need,
                  const Settings& settings);

}  // namespace cleave::planning
