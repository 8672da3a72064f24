#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "planning/cluster_plan.hpp"
#include "planning/matrix_list.hpp"

namespace cleave::planning {

/// What a config says of the size of its model, on one choice of devices.
struct ModelSizes {
  ClusterOptions options;  // that it was measured with
  std::shared_ptr<const models::Architecture> architecture;
  const Device* device = nullptr;                 // lays the cache's pages out
  ModelShape shape;                               // of a rank without tensor parallelism
  std::vector<layers::AttentionShape> attention;  // likewise, by layer
  models::WeightBytes weights;
  std::int64_t drafter_bytes = 0;          // the checkpoint's drafter's share of the weights, on all ranks
  std::int64_t drafter_replica_bytes = 0;  // and on those of one replica

  // The target's weights but for its experts, by how tensor parallelism divides them.
  WeightCost repeated, by_heads, by_outputs, head;
  double embedding_bytes = 0;  // unless it is the head too
};

/// Sizes the tensors that the config implies, and reads none. Refuses what `serve` would.
std::shared_ptr<const ModelSizes> measure_model(const checkpoint::Config& config, ClusterOptions options,
                                                const Device& device);

}  // namespace cleave::planning
