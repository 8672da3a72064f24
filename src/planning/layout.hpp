#pragma once

#include <cstdint>
#include <vector>

#include "planning/working_memory.hpp"

namespace cleave::planning {

/// What each replica is to serve.
struct Workload {
  int context = 2048;  // tokens in a sequence
  int sequences = 8;
};

/// What a config says of the size of its model.
struct ModelSizes {
  ModelShape shape;                       // of one attention rank
  std::vector<std::int64_t> shard_bytes;  // the weights of each rank of a replica, less its experts
  std::int64_t embedding_bytes = 0;
  placement::ExpertBytes expert_bytes;
  std::int64_t page_bytes = 0;
  std::int64_t state_bytes = 0;
  std::int64_t drafter_bytes = 0;  // the checkpoint's drafter's share of the weights, on all ranks
  std::vector<std::int64_t> target_shard_bytes;  // `shard_bytes` without it
};

/// Sizes the tensors that the config implies, and reads none. Refuses what `serve` would.
ModelSizes measure_model(const checkpoint::Config& config, ClusterOptions options, const Device& device);

/// A model, spread over ranks. It refers to `model`.
class Layout {
 public:
  /// `expert_limits` is each FFN rank's `--expert-memory`, or 0.
  Layout(const ModelSizes& model, ClusterOptions options, const std::vector<std::int64_t>& expert_limits);

  const ModelSizes& model() const { return *model_; }
  const ClusterOptions& options() const { return options_; }
  const Settings& settings() const { return options_.settings; }
  int shards() const { return settings().tensor_parallel_size; }
  int attention_ranks() const { return options_.attention_ranks(); }
  int ffn_ranks() const { return settings().ffn_ranks; }
  /// Speeds and traffic are those without drafts.
  int layers() const { return model_->shape.target_layers; }

  // Holders are numbered as in a Placement.
  int attention_holder() const { return ffn_ranks(); }
  const HolderLoad& load_of(int layer, int holder) const { return loads_[layer][holder]; }
  std::int64_t expert_bytes(int holder) const { return expert_bytes_[holder]; }
  const StepMemory& step_memory() const { return step_memory_; }

  /// Over all layers, with the FFN ranks from `first` up to `end`.
  Traffic traffic_with(int first, int end) const;

 private:
  const ModelSizes* model_;
  ClusterOptions options_;
  Placement placement_;
  HolderLoads loads_;
  std::vector<std::int64_t> expert_bytes_;
  StepMemory step_memory_;
};

}  // namespace cleave::planning
