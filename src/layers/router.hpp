#pragma once

#include <memory>
#include <span>

#include "layers/stage.hpp"
#include "layers/weight_loader.hpp"

namespace cleave {

struct RouterSpec {
  int experts = 0;
  int top_k = 0;
  bool normalize = true;  // the chosen weights then add up to 1
};

/// The softmax gate. It is never quantised and always multiplies in float32: a rounded logit would not just
/// shift the output a little, but choose another expert.
class Router {
 public:
  Router(Device& device, const StoredMatrix& gate, RouterSpec spec)
      : spec_(spec), gate_(device.pack(gate, {}, {gate.dtype, /*exact=*/true})) {}

  /// Fills `stage.routes` from `stage.normed`.
  void route(Device& device, Stage& stage) const;

 private:
  RouterSpec spec_;
  std::unique_ptr<const Weight> gate_;
};

/// The best experts of each row of `logits`, best first. Ties go to the lower index.
Routes choose_experts(std::span<const float> logits, RouterSpec spec);

/// Every token to every expert, with weight 1.
Routes choose_all_experts(int tokens, int experts);

}  // namespace cleave
