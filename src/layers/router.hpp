#pragma once

#include <optional>
#include <string>

#include "layers/micro_batch.hpp"
#include "layers/weight_loader.hpp"

namespace cleave::layers {

/// An MoE gate. It is never quantised and always multiplies in float32: a rounded logit would not just shift
/// the output a little, but choose another expert.
class Router {
 public:
  /// `hash_table_rows` is 0, or the size of the vocabulary for hash routing: a table then gives each token's
  /// experts, and the gate only weights them.
  Router(RouterSpec spec, const WeightLoader& loader, const std::string& name, int hidden_size,
         int hash_table_rows);

  /// Sets `ubatch.routes` from `ubatch.normed`.
  void route(Device& device, MicroBatch& ubatch) const;

 private:
  RouterSpec spec_;
  WeightPtr gate_;
  std::optional<Scratch> bias_, experts_of_token_;
};

/// Every token to every expert, with weight 1.
Routes choose_all_experts(int tokens, int experts);

}  // namespace cleave::layers
