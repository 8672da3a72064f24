#pragma once

#include <memory>
#include <vector>

#include "layers/attention.hpp"
#include "layers/micro_batch.hpp"
#include "models/attention_costs.hpp"
#include "placement/placement.hpp"

namespace cleave::models {

/// What a rank runs its model on.
struct ModelContext {
  Device& device;
  cache::KvCache cache;
  layers::AttentionScratch scratch;
  // For a sharded micro-batch.
  Scratch own_heads;  // [tokens, this shard's columns]
  Scratch all_heads;  // [this shard's tokens, all columns]
};

/// An attention rank's part of a model. It never communicates; its caller moves rows between the phases:
///
///   prepare, own tokens   then `ubatch.normed` of all shards into `ubatch.all_normed()`
///   attend, all tokens    then `own_heads` of all shards into `all_heads`, if the micro-batch is sharded
///   route, own tokens     then `ubatch.normed` to the experts, and their sum into `ubatch.update`
///   merge, own tokens
class Model {
 public:
  virtual ~Model() = default;

  virtual void embed(ModelContext& context, layers::MicroBatch& ubatch) const = 0;
  /// The layer after the last is the head.
  virtual void prepare(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  /// After the last layer's, the micro-batch holds only its outputs.
  virtual void attend(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  virtual void route(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  virtual void merge(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  /// For `out.rows` of the micro-batch's outputs, from `first_output` on. Only shard 0 has the head.
  virtual void logits(ModelContext& context, layers::MicroBatch& ubatch, int first_output,
                      Tensor out) const = 0;
};

/// What the ranks and the front end need to know of a model.
struct ModelShape {
  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  cache::CacheLayout cache;  // of one shard
  std::vector<placement::ExpertLayer> layers;
  double attention_parameters = 0;         // of one layer, roughly
  int head_cols = 0;                       // of the results of all heads
  std::vector<int> tensor_parallel_sizes;  // those that work
  AttentionCosts costs;

  /// The floats that a MicroBatch keeps for each of its own tokens: `residual`, `normed` and `update`.
  std::int64_t ubatch_cols() const { return costs.residual_cols + std::int64_t{2} * hidden_size; }
};

/// A model as its config describes it, from which each rank loads its own part.
class Architecture {
 public:
  virtual ~Architecture() = default;

  ModelShape shape(int shards = 1) const { return shape_of_shard(shards); }
  virtual std::unique_ptr<const Model> load_model(const layers::WeightLoader& loader) const = 0;
  virtual Expert load_expert(const layers::WeightLoader& loader, int layer, int expert) const = 0;

 private:
  virtual ModelShape shape_of_shard(int shards) const = 0;
};

}  // namespace cleave::models
