#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "checkpoint/checkpoint.hpp"
#include "exchange/wire.hpp"
#include "layers/weight_loader.hpp"
#include "scheduler/micro_batching.hpp"

namespace cleave::protocol {

/// Where the model is, and how to read it.
struct ModelSource {
  std::string folder;
  std::string overrides;  // a JSON object, or empty
  bool dummy_weights = false;
  // What the folder held when its command started. A rank refuses to load anything else.
  std::map<std::string, std::string> config_values;  // each key's, as JSON
  checkpoint::ShardStamps shard_stamps;

  bool is_pinned(const std::string& shard, FileStamp stamp) const {
    return shard_stamps.contains(shard) && shard_stamps.at(shard) == stamp;
  }
  checkpoint::Config read_config() const { return checkpoint::Config::read(folder, overrides); }
  std::unique_ptr<checkpoint::Checkpoint> open_checkpoint(
      const checkpoint::Config& config, checkpoint::ShardFiles shards = checkpoint::ShardFiles::all) const {
    return dummy_weights ? checkpoint::make_dummy_checkpoint(config)
                         : checkpoint::open_safetensors(folder, config, shards);
  }
};

/// Replicas, ranks in a replica, or FFN ranks.
constexpr int kMaxRanksPerRole = 256;

/// What all ranks must agree on. The front end owns it and tells each rank.
struct Settings {
  ModelSource model;
  layers::Numerics numerics;
  int tensor_parallel_size = 1;  // attention ranks in each replica
  int ffn_ranks = 1;
  int expert_replicas = 1;
  placement::Shares ffn_shares;
  std::vector<int> ffn_machines;  // as in a PlacementOptions
  bool shared_experts_on_ffn = false;
  scheduler::BatchLimits batch{.sequences = 256, .tokens = 2048};
  int max_model_len = 0;            // 0 is the most that the model and the cache allow
  std::int64_t kv_cache_bytes = 0;  // for each replica; 0 leaves it to the front end
  bool prefix_caching = true;
  bool enforce_eager = false;  // no CUDA graphs
  int ubatches = 0;            // 0 is chosen for each step
  scheduler::MicroBatchSplit ubatch_split = scheduler::MicroBatchSplit::token;
  double ffn_cores_per_core = 0;  // as in StepCosts
  /// For grammars: by id, and empty for a special token. Only a replica's first rank is told.
  std::vector<std::string> token_bytes;
  /// By layer, or empty: how many experts are resident. Each attention rank is told its own.
  std::vector<int> resident_slots;

  placement::PlacementOptions placement_options() const {
    return {ffn_ranks, expert_replicas, shared_experts_on_ffn, ffn_shares, ffn_machines};
  }
  placement::Placement placement(const std::vector<placement::ExpertLayer>& layers) const {
    return {layers, placement_options()};
  }

  exchange::wire::Format wire_format(int hidden_size) const {
    return {hidden_size, numerics.dtype, numerics.int8_wire, numerics.uses_hadamard()};
  }
};

}  // namespace cleave::protocol
