#pragma once

#include <memory>
#include <vector>

#include "exchange/placement.hpp"
#include "layers/attention.hpp"
#include "layers/stage.hpp"

namespace cleave {

/// What a rank runs its model on.
struct ModelContext {
  Device& device;
  KvCache cache;
  AttentionScratch scratch;
};

/// The attention rank's part of a model. It never communicates: between `route` and `merge`, its caller
/// takes `stage.normed` to the experts and brings their sum back in `stage.update`.
class Model {
 public:
  virtual ~Model() = default;

  virtual void embed(ModelContext& context, Stage& stage) const = 0;
  /// After the last layer's, the stage holds only its outputs.
  virtual void attend(ModelContext& context, int layer, Stage& stage) const = 0;
  virtual void route(ModelContext& context, int layer, Stage& stage) const = 0;
  virtual void merge(ModelContext& context, int layer, Stage& stage) const = 0;
  /// For `out.rows` of the stage's outputs, from `first_output` on.
  virtual void logits(ModelContext& context, Stage& stage, int first_output, Tensor out) const = 0;
};

/// What the ranks and the front end need to know of a model.
struct ModelShape {
  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  CacheLayout cache;
  std::vector<ExpertLayer> layers;
  double attention_parameters = 0;  // of one layer, roughly
};

/// A model as its config describes it, from which each rank loads its own part.
class Architecture {
 public:
  virtual ~Architecture() = default;

  virtual ModelShape shape() const = 0;
  virtual std::unique_ptr<const Model> load_model(const WeightLoader& loader) const = 0;
  virtual Expert load_expert(const WeightLoader& loader, int layer, int expert) const = 0;
};

}  // namespace cleave
