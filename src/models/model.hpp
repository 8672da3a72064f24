#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "layers/attention.hpp"
#include "layers/micro_batch.hpp"
#include "models/decoder_spec.hpp"
#include "placement/placement.hpp"

namespace cleave::models {

/// The device, cache and scratch memory that a rank runs its model with.
struct ModelContext {
  Device& device;
  cache::KvCache cache;
  layers::AttentionScratch scratch;
  std::vector<float> host_angles;  // RoPE's, before their upload
  Scratch head_input, markov_bias;
};

/// Consecutive layers, numbered as in the placement.
struct LayerRange {
  int first = 0;
  int end = 0;
};

/// All of the target, or of its drafter, but the FFNs. Its caller runs these phases in order, and between
/// `route` and `merge` it dispatches `ubatch.normed` to the experts, and combines into `ubatch.update`.
///
/// It never communicates. Under tensor parallelism, a phase computes this shard's part of its result, and
/// adds to `ubatch.gathers`, which must be done before the next phase. A phase that takes `rows` is called
/// for all of them in order, and other micro-batches may use the context between two calls.
class Model {
 public:
  virtual ~Model() = default;

  virtual LayerRange layers_of(Pass pass) const = 0;
  virtual void look_up_tokens(ModelContext& context, layers::MicroBatch& ubatch) const = 0;
  /// Makes the first layer's input. A drafter's also comes from the activations that the last pass left.
  virtual void embed(ModelContext& context, layers::MicroBatch& ubatch) const = 0;

  // For each layer. The one after the last stands for the head, and ends with `prepare`.
  virtual void look_up_ngrams(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  /// Norms the residual stream for attention.
  virtual void prepare(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  /// Under tensor parallelism: the projections that all heads share.
  virtual void project_input(ModelContext& context, int layer, layers::MicroBatch& ubatch,
                             Run rows) const = 0;
  /// In the last layer, this drops every token that is no output.
  virtual void begin_attention(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  virtual void attend(ModelContext& context, int layer, layers::MicroBatch& ubatch, Run rows) const = 0;
  /// Under tensor parallelism. Without it, `attend` does this too.
  virtual void project_output(ModelContext& context, int layer, layers::MicroBatch& ubatch,
                              Run rows) const = 0;
  virtual void route(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;
  virtual void merge(ModelContext& context, int layer, layers::MicroBatch& ubatch) const = 0;

  /// Ends a pass.
  virtual void finish(ModelContext& /*context*/, layers::MicroBatch& /*ubatch*/) const {}
  /// For the listed rows of the micro-batch's outputs. Returns where in `out` each shard puts its part.
  virtual Gather logits(ModelContext& context, layers::MicroBatch& ubatch, std::span<const int> rows,
                        Tensor out) const = 0;
  /// A drafter that computes several drafts at once corrects each row for the token chosen before it. Only a
  /// leader does.
  virtual void condition_on(ModelContext& /*context*/, std::span<const TokenId> /*previous*/,
                            Tensor /*logits*/) const {}
};

struct Models {
  std::unique_ptr<const Model> target, drafter;

  const Model& of(Pass pass) const { return pass == Pass::target ? *target : *drafter; }
};

/// What running a model takes on one attention rank, beyond its matrices. Only estimates use it.
struct AttentionCosts {
  int residual_cols = 0;
  int scratch_cols = 0;  // for a token, in the layer that needs most
  bool tied_head = false;
  std::vector<layers::KeyScan> scans;  // of all the target's layers
  // What a ReplayLog keeps over all layers.
  int replay_cols = 0;                 // for a token
  std::int64_t replay_state_cols = 0;  // for a sequence

  /// The most sequences with drafts in one step, so that the copies of their states stay within 2 GiB.
  int max_drafting_sequences() const {
    constexpr std::int64_t kMaxCols = std::int64_t{1} << 29;
    return static_cast<int>(
        std::max<std::int64_t>(kMaxCols / std::max<std::int64_t>(replay_state_cols, 1), 1));
  }
};

/// What the ranks and the front end need to know of a model.
struct ModelShape {
  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  cache::CacheLayout cache;  // of one shard
  std::vector<placement::ExpertLayer> layers;
  double attention_parameters = 0;  // of an average layer, roughly
  int head_cols = 0;                // of the results of all heads, in the widest layer
  int shared_cols = 0;              // of the projections that all heads share, in the widest layer
  int heads = 0;                    // of the first layer, and so the most shards that could have work
  AttentionCosts costs;
  int ngram_history = 0;                 // the tokens before a chunk that its n-grams reach back to
  std::set<std::size_t> sharing_layers;  // whose own indexer does not run, even if the checkpoint has one
  int target_layers = 0;                 // the rest of `layers` are the drafter's
  std::optional<DrafterSpec> drafter;

  /// The floats that a MicroBatch keeps for each of its tokens: `residual`, `normed` and `update`.
  std::int64_t ubatch_cols() const { return costs.residual_cols + std::int64_t{2} * hidden_size; }
};

/// A model as its config describes it, without weights. Each rank loads what it runs from this.
class Architecture {
 public:
  /// The cache must be able to take back drafts of up to `max_draft_tokens`.
  Architecture(DecoderSpec spec, int max_draft_tokens)
      : spec_(std::move(spec)), max_draft_tokens_(max_draft_tokens) {}

  /// Where the shards of `group` differ, each layer is that of the shard with the most heads.
  ModelShape shape(const Shard& group = {}) const;
  cache::CacheLayout cache_of(const Shard& shard) const;
  /// Of each of the target's layers, on this very shard. Only estimates use them.
  std::vector<layers::AttentionShape> attention_shapes(const Shard& shard) const;
  Models load_models(const layers::WeightLoader& loader) const;
  /// A dense layer's experts are the slices of its MLP. A shared expert comes after the routed ones.
  Expert load_expert(const layers::WeightLoader& loader, int layer, int expert) const;
  /// What `loader.shard` has of an expert that the attention ranks hold. They split a shared expert by its
  /// outputs, and divide the others among them, so the result may be empty.
  Expert load_part_of_expert(const layers::WeightLoader& loader, int layer, int expert) const;

 private:
  ModelShape shape_for(std::span<const Shard> shards) const;
  Expert pack_expert(const layers::WeightLoader& loader, int layer, int expert, const Shard& part) const;
  layers::WeightLoader with_checkpoint_names(layers::WeightLoader loader) const;

  DecoderSpec spec_;
  int max_draft_tokens_;
};

}  // namespace cleave::models
