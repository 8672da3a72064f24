#pragma once

#include <compare>
#include <optional>
#include <span>
#include <vector>

#include "base/token.hpp"
#include "tensor/tensor.hpp"

// How tokens choose their experts.
namespace cleave::inline tensor {

enum class Scoring { softmax, sigmoid, sqrt_softplus };

struct RouterSpec {
  int experts = 0;
  int top_k = 0;
  bool normalize = true;  // the chosen weights then add up to `scale`
  float scale = 1;
  /// All but softmax add a learnt bias to the scores, for the top-k and not for the weights.
  Scoring scoring = Scoring::softmax;
  // Group-limited routing: experts come only from the best groups. A group's score is its best expert's with
  // softmax, and else the sum of its best two.
  int groups = 1;
  int chosen_groups = 1;
  bool has_shared_expert = false;
  bool gates_shared_expert = false;  // by the sigmoid of one more logit; otherwise its weight is 1

  auto operator<=>(const RouterSpec&) const = default;
  constexpr int logits() const { return experts + (gates_shared_expert ? 1 : 0); }
  constexpr int routes_per_token() const { return top_k + (has_shared_expert ? 1 : 0); }
};

struct ChoiceArgs {
  RouterSpec spec;
  Tensor logits;               // [tokens, spec.logits()]
  std::optional<Tensor> bias;  // [1, experts]
  /// Hash routing: a [vocabulary, top_k] table gives `tokens` their experts; the logits only weight them.
  std::optional<Tensor> experts_of_token;
  std::span<const TokenId> tokens;
};

/// The experts that a batch's tokens chose, in the order in which their rows are added.
struct Routes {
  int per_token = 0;
  std::vector<int> experts;    // [tokens, per_token]
  std::vector<float> weights;  // the same shape
  /// The lists are still on the Device, and come to the host when it is next waited for.
  bool are_pending = false;
};

/// All the experts of a layer, on a Device that can group routes by itself, so that the host need not wait.
class ExpertTable {
 public:
  virtual ~ExpertTable() = default;

  /// Writes each token's weighted sum. The routes must be pending.
  virtual void run(Tensor rows, const Routes& routes, Tensor out) = 0;
};

}  // namespace cleave::inline tensor
