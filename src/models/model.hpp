#pragma once

#include <memory>
#include <vector>

#include "cache/kv_cache.hpp"
#include "exchange/placement.hpp"
#include "layers/stage.hpp"
#include "layers/weight_loader.hpp"

namespace cleave {

/// The attention rank's part of a model. It never communicates: between `route` and `merge`, its caller
/// takes `stage.normed` to the experts and brings their sum back in `stage.update`.
class Model {
 public:
  virtual ~Model() = default;

  virtual void embed(Stage& stage) const = 0;
  virtual void attend(int layer, Stage& stage, const KvCache& cache) const = 0;
  virtual void route(int layer, Stage& stage) const = 0;
  virtual void merge(int layer, Stage& stage) const = 0;
  /// For `out.rows` of the stage's outputs, from `first_output` on.
  virtual void logits(Stage& stage, int first_output, Tensor out) const = 0;
};

/// What the ranks and the front end need to know of a model.
struct ModelShape {
  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  int kv_heads = 0;
  int head_dim = 0;
  std::vector<ExpertLayer> layers;
  double attention_parameters = 0;  // of one layer
  double table_parameters = 0;      // of the embedding and the head

  KvShape kv_shape(DType dtype) const { return {kv_heads, head_dim, dtype}; }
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
