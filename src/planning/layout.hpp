#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <vector>

#include "planning/hardware.hpp"
#include "planning/model_sizes.hpp"
#include "planning/working_memory.hpp"

namespace cleave::planning {

/// What each replica is to serve.
struct Workload {
  int context = 2048;  // tokens in a sequence
  int sequences = 8;
};

/// Which ranks there are, and the machine of each.
struct Arrangement {
  ClusterOptions options;
  std::vector<int> attention_machines;  // replica by replica
  std::vector<int> ffn_machines;
};

/// Those with a rank, and the first, which has the front end.
std::set<int> machines_of(const Arrangement& arrangement);

/// A processor of some machine. The ranks on it share its memory, and take turns.
struct Site : Processor {
  int machine = 0;
  bool is_gpu = false;
};

/// One tensor-parallel shard's part of the work.
struct ShardWork {
  double share = 1;
  double head_share = 1;  // differs from that, as heads are whole
  std::vector<layers::KeyScan> scans;
};

/// A model, spread over ranks on machines.
class Layout {
 public:
  /// The experts are within the options' `--expert-memory`.
  Layout(std::shared_ptr<const ModelSizes> model, Arrangement arrangement,
         const std::vector<Machine>& machines);

  /// `limits` is each FFN rank's `--expert-memory`, or 0.
  void place_experts(const std::vector<std::int64_t>& limits);

  const ModelSizes& model() const { return *model_; }
  const Arrangement& arrangement() const { return arrangement_; }
  const ClusterOptions& options() const { return arrangement_.options; }
  const Settings& settings() const { return options().settings; }
  int shards() const { return settings().tensor_parallel_size; }
  int attention_ranks() const { return options().attention_ranks(); }
  int ffn_ranks() const { return settings().ffn_ranks; }
  /// Speeds and traffic are those without drafts.
  int layers() const { return shape_.target_layers; }

  /// First each machine's CPU, and then the GPUs that have ranks.
  const std::vector<Site>& sites() const { return sites_; }
  int attention_site(int rank) const { return attention_sites_[rank]; }
  int ffn_site(int rank) const { return ffn_sites_[rank]; }

  /// Of the shard with the most heads, by which every shard's cache is sized.
  const ModelShape& shape() const { return shape_; }
  std::int64_t page_bytes() const {
    return shape_.cache.page_bytes(*model_->device, settings().numerics.dtype);
  }
  std::int64_t state_bytes() const { return shape_.cache.state_bytes(settings().numerics.dtype); }
  const ShardWork& work_of(int shard) const { return shard_work_[shard]; }
  /// Exact if the model was measured with this layout's shards, and otherwise a close estimate.
  std::int64_t shard_bytes(int shard) const;

  // Holders are numbered as in a Placement.
  int attention_holder() const { return ffn_ranks(); }
  const HolderLoad& load_of(int layer, int holder) const { return loads_[layer][holder]; }
  std::int64_t expert_bytes(int holder) const { return expert_bytes_[holder]; }
  std::int64_t expert_limit(int ffn_rank) const { return expert_limits_[ffn_rank]; }
  const StepMemory& step_memory() const { return step_memory_; }

  /// Over all layers, with the FFN ranks from `first` up to `end`.
  Traffic traffic_with(int first, int end) const;

 private:
  std::shared_ptr<const ModelSizes> model_;
  Arrangement arrangement_;
  std::vector<Site> sites_;
  std::vector<int> attention_sites_, ffn_sites_;
  ModelShape shape_;
  std::vector<ShardWork> shard_work_;
  std::vector<std::int64_t> expert_limits_, expert_bytes_;
  HolderLoads loads_;
  StepMemory step_memory_;
};

}  // namespace cleave::planning
