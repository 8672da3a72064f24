#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/drafts.hpp"
#include "cache/disk_store.hpp"
#include "checkpoint/checkpoint.hpp"
#include "exchange/wire.hpp"
#include "layers/weight_loader.hpp"
#include "placement/placement.hpp"
#include "scheduler/micro_batching.hpp"

namespace cleave::protocol {

/// Where a host keeps the weights that it fetches from the front end.
struct WeightCacheOptions {
  std::string folder;                     // empty is the default
  std::optional<std::int64_t> max_bytes;  // by default, three quarters of what the disk has room for

  bool operator==(const WeightCacheOptions&) const = default;
};

/// Where a joining host's ranks get the weights that it lacks: from the hub, or else from the front end.
struct Supply {
  std::string front_end;  // its --afd-host
  int port = 0;
  WeightCacheOptions cache;
  std::string hub_name;
  std::string weights_id;  // of the front end's files

  bool operator==(const Supply&) const = default;
};

/// Where the model is, and how to read it.
struct ModelSource {
  std::string path;       // a folder, or a GGUF file, the first of its set
  std::string overrides;  // --hf-overrides: a JSON object, or empty
  bool dummy_weights = false;
  // The model's contents, pinned when the command started. A rank refuses to load anything else.
  std::map<std::string, std::string> config_values;  // each key's value, as JSON
  checkpoint::ShardStamps shard_stamps;
  std::optional<Supply> supply;  // if the files at `path` are not whole

  bool operator==(const ModelSource&) const = default;
  bool is_from_hub() const { return supply && !supply->hub_name.empty(); }
  /// Shards that come from the hub are pinned by the commit in `path`.
  bool is_pinned(const std::string& shard, FileStamp stamp) const {
    return is_from_hub() || (shard_stamps.contains(shard) && shard_stamps.at(shard) == stamp);
  }
  checkpoint::Config read_config() const { return checkpoint::Config::read(path, overrides); }
  std::unique_ptr<checkpoint::Checkpoint> open_checkpoint(
      const checkpoint::Config& config, checkpoint::ShardFiles shards = checkpoint::ShardFiles::all) const;
  /// Of the weight files as they are now.
  checkpoint::ShardStamps stamp_shards() const;
};

/// The limit on replicas, on the ranks of one replica, and on FFN ranks.
constexpr int kMaxRanksPerRole = 256;

/// The engine's configuration. The front end owns it, and sends it to each rank.
struct Settings {
  ModelSource model;
  layers::Numerics numerics;
  int tensor_parallel_size = 1;   // attention ranks in each replica
  std::vector<int> shard_shares;  // see Shard
  int ffn_ranks = 1;
  int expert_copies = 1;
  bool shared_experts_on_ffn = false;
  scheduler::BatchLimits batch{.sequences = 256, .tokens = 2048};
  int max_model_len = 0;            // 0 is the most that the model and the cache allow
  std::int64_t kv_cache_bytes = 0;  // for each replica; 0 leaves it to the front end
  bool prefix_caching = true;
  cache::DiskOptions disk_cache;
  bool prefills_first = false;  // decode gets no share of the time while prompts have work
  bool enforce_eager = false;   // no CUDA graphs
  int ubatches = 0;             // micro-batches in a step; 0 chooses for each step
  scheduler::MicroBatchSplit ubatch_split = scheduler::MicroBatchSplit::token;
  double ffn_cores_per_core = 0;  // see scheduler::StepCosts
  int projected_threads = 0;      // see cpu::Threads
  /// The vocabulary for grammars, by token id, and empty for a special token. Only a leader is sent it.
  std::vector<std::string> token_bytes;
  /// How many experts of each layer this attention rank keeps on its GPU. Empty if it keeps none.
  std::vector<int> resident_slots;
  SpeculationOptions speculation;

  Shard shard(int index = 0) const { return {index, tensor_parallel_size, shard_shares}; }
  /// With equal shares. The front end adds what it learns of the hosts.
  placement::PlacementOptions placement_options() const {
    return {ffn_ranks, expert_copies, shared_experts_on_ffn};
  }
};

/// What a rank computes on.
struct DeviceConfig {
  int threads = 0;              // as asked; 0 leaves them to the front end
  std::optional<int> gpu;       // among those that its host sees
  std::string instruction_set;  // empty on a GPU
  bool uses_graphs = true;

  bool operator==(const DeviceConfig&) const = default;
};

/// All that an FFN rank is built from, but for its partition. So a rank whose ExpertConfig equals that of a
/// new front end may keep the experts that it has loaded.
struct ExpertConfig {
  ModelSource model;
  layers::Numerics numerics;
  placement::Placement placement;
  DeviceConfig device;

  bool operator==(const ExpertConfig&) const = default;
};

/// All that the bits depend on, but for the build and the tokens. It is part of the disk cache's keys.
struct ModelIdentity {
  std::map<std::string, std::string> config_values;
  std::string overrides;
  std::string weights;  // a digest of their hashes, or for dummy weights the model's path
  layers::Numerics numerics;
  // The layout matters only where ranks differ in their kernels. Otherwise these are one name, and empty.
  std::vector<std::string> kernels;  // by rank
  placement::Placement placement;
};

std::string encode(const ModelIdentity& identity);
std::string encode(const checkpoint::ShardStamps& stamps);

inline exchange::wire::Format wire_format(const layers::Numerics& numerics, int hidden_size) {
  return {hidden_size, numerics.dtype, numerics.int8_wire, numerics.uses_hadamard()};
}

}  // namespace cleave::protocol
