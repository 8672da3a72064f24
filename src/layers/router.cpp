#include "layers/router.hpp"

#include <cmath>
#include <functional>

#include "base/top_k.hpp"

namespace cleave {
namespace {

/// Softmax keeps its logits, which are in the same order.
float score_of(float logit, Scoring scoring) {
  constexpr float kSoftplusIsLinear = 20;
  switch (scoring) {
    case Scoring::sigmoid: return 1 / (1 + std::exp(-logit));
    case Scoring::sqrt_softplus:
      return std::sqrt(logit > kSoftplusIsLinear ? logit : std::log1p(std::exp(logit)));
    default: return logit;
  }
}

void keep_best_groups(std::span<float> merits, const RouterSpec& spec) {
  const std::size_t size = merits.size() / spec.groups;
  std::vector<int> best(spec.scoring == Scoring::softmax ? 1 : 2);
  std::vector<float> totals(spec.groups);
  for (int group = 0; group < spec.groups; ++group) {
    find_largest(merits.subspan(group * size, size), best);
    for (const int member : best) totals[group] += merits[group * size + member];
  }
  best.resize(spec.chosen_groups);
  find_largest(totals, best);
  for (int group = 0; group < spec.groups; ++group) {
    if (std::ranges::count(best, group) == 0)
      std::ranges::fill(merits.subspan(group * size, size), -INFINITY);
  }
}

}  // namespace

Router::Router(RouterSpec spec, const WeightLoader& loader, const std::string& name, int hidden_size,
               int hashed_tokens)
    : spec_(spec), gate_(loader.pack(loader.matrix(name, spec.experts, hidden_size), WeightUse::exact)) {
  if (hashed_tokens > 0) {
    for (const float expert : loader.tensor(name + ".tid2eid", {hashed_tokens, spec.top_k}).read_all()) {
      if (std::isnan(expert) || expert < 0 || expert >= static_cast<float>(spec.experts)) {
        throw Error("{} names the expert {}, but there are {}", loader.spell(name + ".tid2eid"), expert,
                    spec.experts);
      }
      experts_of_token_.push_back(static_cast<int>(expert));
    }
  } else if (spec.scoring != Scoring::softmax) {
    bias_ = loader.tensor(name + ".e_score_correction_bias", {spec.experts}).read_all();
  }
}

void Router::route(Device& device, Stage& stage) const {
  const Tensor logits = stage.update.reshape(device, stage.own_rows(), spec_.experts);
  device.linear(stage.normed, *gate_, logits);
  const std::size_t per_token = spec_.top_k + (spec_.has_shared_expert ? 1 : 0);
  stage.routes = {static_cast<int>(per_token), std::vector(stage.own_rows() * per_token, spec_.experts),
                  std::vector(stage.own_rows() * per_token, 1.0F)};

  std::vector<float> all_scores(std::int64_t{logits.rows} * logits.cols);
  device.download(logits, all_scores);
  for (std::size_t row = 0; row < stage.own_tokens().size(); ++row) {
    const std::span scores = std::span(all_scores).subspan(row * spec_.experts, spec_.experts);
    const std::span chosen = std::span(stage.routes.experts).subspan(row * per_token, spec_.top_k);
    const std::span weights = std::span(stage.routes.weights).subspan(row * per_token, spec_.top_k);
    const bool is_finite = std::ranges::all_of(scores, [](float logit) { return std::isfinite(logit); });
    for (float& score : scores) score = score_of(score, spec_.scoring);
    if (experts_of_token_.empty()) {
      choose(scores, chosen);
    } else {
      std::copy_n(&experts_of_token_[stage.own_tokens()[row] * chosen.size()], chosen.size(), chosen.begin());
    }
    weigh(scores, chosen, weights);
    if (!is_finite) std::ranges::fill(weights, NAN);  // a sigmoid, or the choice, would hide it
  }
}

void Router::choose(std::span<const float> scores, std::span<int> chosen) const {
  std::vector merits(scores.begin(), scores.end());
  std::ranges::transform(bias_, scores, merits.begin(), std::plus{});
  if (spec_.chosen_groups < spec_.groups) keep_best_groups(merits, spec_);
  find_largest(merits, chosen);
}

void Router::weigh(std::span<const float> scores, std::span<const int> chosen,
                   std::span<float> weights) const {
  const bool is_softmax = spec_.scoring == Scoring::softmax;
  const float peak = is_softmax ? std::ranges::max(scores) : 0;
  const auto odds = [&](float score) { return is_softmax ? std::exp(score - peak) : score; };
  float total = 1e-20F;  // all the chosen scores may have rounded to zero
  for (std::size_t k = 0; k < chosen.size(); ++k) total += weights[k] = odds(scores[chosen[k]]);
  if (!spec_.normalize) {
    total = is_softmax ? 0 : 1;
    for (std::size_t expert = 0; is_softmax && expert < scores.size(); ++expert)
      total += odds(scores[expert]);
  }
  for (float& weight : weights) weight = weight / total * spec_.scale;
}

Routes choose_all_experts(int tokens, int experts) {
  const std::int64_t count = std::int64_t{tokens} * experts;
  Routes routes{experts, std::vector<int>(count), std::vector<float>(count, 1)};
  for (std::int64_t route = 0; route < count; ++route)
    routes.experts[route] = static_cast<int>(route % experts);
  return routes;
}

}  // namespace cleave
