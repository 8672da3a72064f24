#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/elementary.hpp"
#include "base/top_k.hpp"
#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

/// For softmax the score is the logit, which sorts the same way.
float score_of(float logit, Scoring scoring) {
  constexpr float kSoftplusIsLinear = 20;
  switch (scoring) {
    case Scoring::sigmoid: return static_cast<float>(math::sigmoid(logit));
    case Scoring::sqrt_softplus:
      return std::sqrt(logit > kSoftplusIsLinear ? logit : static_cast<float>(math::log1p(math::exp(logit))));
    default: return logit;
  }
}

void keep_best_groups(std::span<float> choice_scores, const RouterSpec& spec) {
  const std::size_t size = choice_scores.size() / spec.groups;
  std::vector<int> best(spec.scoring == Scoring::softmax ? 1 : 2);
  std::vector<float> totals(spec.groups);
  for (int group = 0; group < spec.groups; ++group) {
    top_k_indices(choice_scores.subspan(group * size, size), best);
    for (const int member : best) totals[group] += choice_scores[group * size + member];
  }
  best.resize(spec.chosen_groups);
  top_k_indices(totals, best);
  for (int group = 0; group < spec.groups; ++group) {
    if (std::ranges::count(best, group) == 0)
      std::ranges::fill(choice_scores.subspan(group * size, size), -INFINITY);
  }
}

void choose(const ChoiceArgs& args, std::span<const float> scores, std::span<int> chosen) {
  std::vector choice_scores(scores.begin(), scores.end());
  if (args.bias)
    std::transform(scores.begin(), scores.end(), floats(*args.bias, 0), choice_scores.begin(), std::plus{});
  if (args.spec.chosen_groups < args.spec.groups) keep_best_groups(choice_scores, args.spec);
  top_k_indices(choice_scores, chosen);
}

void compute_weights(const RouterSpec& spec, std::span<const float> scores, std::span<const int> chosen,
                     std::span<float> weights) {
  const bool is_softmax = spec.scoring == Scoring::softmax;
  const float peak = is_softmax ? std::ranges::max(scores) : 0;
  const auto odds = [&](float score) {
    return is_softmax ? static_cast<float>(math::exp(score - peak)) : score;
  };
  float total = 1e-20F;  // all the chosen scores may have rounded to zero
  for (std::size_t k = 0; k < chosen.size(); ++k) total += weights[k] = odds(scores[chosen[k]]);
  if (!spec.normalize) {
    const auto add_odds = [&](float sum, float score) { return sum + odds(score); };
    total = is_softmax ? std::accumulate(scores.begin(), scores.end(), 0.0F, add_odds) : 1;
  }
  for (float& weight : weights) weight = weight / total * spec.scale;
}

}  // namespace

Routes choose_experts(Workers& workers, const ChoiceArgs& args) {
  const RouterSpec& spec = args.spec;
  const std::size_t per_token = spec.routes_per_token();
  Routes routes{spec.routes_per_token(), std::vector(args.logits.rows * per_token, spec.experts),
                std::vector(args.logits.rows * per_token, 1.0F)};
  constexpr std::int64_t kCostOfScore = 32;  // beside a copy's
  workers.for_each_row(
      "routing", args.logits.rows, spec.experts * kCostOfScore, [&](int row, Workspace& workspace) {
        const std::span scores(workspace.reserve<float>(spec.experts), spec.experts);
        const std::span logits(floats(args.logits, row), spec.experts);
        const std::span chosen = std::span(routes.experts).subspan(row * per_token, spec.top_k);
        const std::span weights = std::span(routes.weights).subspan(row * per_token, spec.top_k);
        std::ranges::transform(logits, scores.begin(),
                               [&](float logit) { return score_of(logit, spec.scoring); });
        if (args.experts_of_token) {
          std::ranges::transform(std::span(floats(*args.experts_of_token, args.tokens[row]), spec.top_k),
                                 chosen.begin(), [](float expert) { return static_cast<int>(expert); });
        } else {
          choose(args, scores, chosen);
        }
        compute_weights(spec, scores, chosen, weights);
        if (spec.gates_shared_expert) {
          const float logit = floats(args.logits, row)[spec.experts];
          routes.weights[row * per_token + spec.top_k] = score_of(logit, Scoring::sigmoid) + logit * 0;
        }
        if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
          std::ranges::fill(weights, NAN);  // a sigmoid, or the top-k, would hide the overflow
      });
  return routes;
}

}  // namespace cleave::cpu
