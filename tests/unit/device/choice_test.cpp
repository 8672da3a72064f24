#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "device/device_fixture.hpp"

namespace cleave {
namespace {

constexpr std::array<RouterSpec, 8> kRouters = {{
    {.experts = 1, .top_k = 1},
    {.experts = 8, .top_k = 8},
    {.experts = 65, .top_k = 8, .normalize = false, .scale = 2},
    {.experts = 160, .top_k = 6, .normalize = false, .scale = 16, .groups = 8, .chosen_groups = 3},
    {.experts = 256, .top_k = 8, .scoring = Scoring::sigmoid, .groups = 8, .chosen_groups = 4},
    {.experts = 120,
     .top_k = 3,
     .normalize = false,
     .scoring = Scoring::sigmoid,
     .groups = 40,
     .chosen_groups = 35},
    {.experts = 256, .top_k = 6, .scale = 1.5, .scoring = Scoring::sqrt_softplus, .has_shared_expert = true},
    {.experts = 513, .top_k = 10, .scoring = Scoring::sigmoid, .has_shared_expert = true},
}};

std::vector<int> best_first(const std::vector<double>& merits, int count) {
  std::vector<int> order(merits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int index) { return std::pair(-merits[index], index); });
  order.resize(count);
  return order;
}

std::vector<double> scores_in_float64(const RouterSpec& spec, std::span<const float> logits) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  std::vector<double> scores;
  for (const double logit : logits) {
    scores.push_back(spec.scoring == Scoring::softmax   ? std::exp(logit) / total
                     : spec.scoring == Scoring::sigmoid ? 1 / (1 + std::exp(-logit))
                                                        : std::sqrt(std::log1p(std::exp(logit))));
  }
  return scores;
}

std::vector<int> choice_in_float64(const RouterSpec& spec, std::vector<double> merits) {
  const std::ptrdiff_t size = spec.experts / spec.groups;
  std::vector<double> of_groups(spec.groups);
  for (int group = 0; spec.groups > 1 && group < spec.groups; ++group) {
    const std::vector members(merits.begin() + group * size, merits.begin() + (group + 1) * size);
    for (const int best : best_first(members, spec.scoring == Scoring::softmax ? 1 : 2))
      of_groups[group] += members[best];
  }
  const std::vector<int> kept = best_first(of_groups, spec.chosen_groups);
  for (int expert = 0; expert < spec.experts; ++expert) {
    if (std::ranges::count(kept, expert / size) == 0) merits[expert] = -INFINITY;
  }
  return best_first(merits, spec.top_k);
}

void expect_routes(const Routes& routes, int row, const RouterSpec& spec, const std::vector<double>& scores,
                   const std::vector<int>& chosen) {
  double total = 0;
  for (const int expert : chosen) total += scores[expert];
  for (int k = 0; k < routes.per_token; ++k) {
    const double weight = k < spec.top_k ? scores[chosen[k]] / (spec.normalize ? total : 1) * spec.scale : 1;
    ASSERT_EQ(routes.experts[row * routes.per_token + k], k < spec.top_k ? chosen[k] : spec.experts);
    ASSERT_NEAR(routes.weights[row * routes.per_token + k], weight, 1e-5 * weight);
  }
}

TEST_P(DeviceOps, ChoiceOfExpertsMatchesFloat64AndGivesTiesToTheLowerIndex) {
  for (const RouterSpec& spec : kRouters) {
    SCOPED_TRACE(spec.experts);
    Matrix logits = random(9, spec.experts, 2);
    Matrix bias = random(1, spec.experts, 0.1);
    // Few values, and so many ties.
    for (float& logit : std::span(logits.values).first(4 * logits.row(0).size())) logit = std::round(logit);
    for (float& value : bias.values) value = spec.scoring == Scoring::softmax || value < 0.1F ? 0 : 0.125F;
    const auto routes = device().choose_experts(
        {spec, upload(logits),
         spec.scoring == Scoring::softmax ? std::nullopt : std::optional(upload(bias))});
    device().finish();
    ASSERT_EQ(routes->per_token, spec.routes_per_token());
    ASSERT_EQ(std::ssize(routes->weights), logits.rows * routes->per_token);
    for (int row = spec.groups > 1 ? 4 : 0; row < logits.rows; ++row) {  // rounding decides ties of groups
      const std::vector<double> scores = scores_in_float64(spec, logits.row(row));
      std::vector<double> merits = scores;
      std::ranges::transform(scores, bias.values, merits.begin(), std::plus{});
      expect_routes(*routes, row, spec, scores, choice_in_float64(spec, merits));
    }
  }
}

TEST_P(DeviceOps, ASharedExpertIsWeightedByTheSigmoidOfTheLastLogit) {
  const RouterSpec spec{.experts = 64, .top_k = 3, .has_shared_expert = true, .gates_shared_expert = true};
  Matrix logits = random(6, spec.logits(), 3);
  logits(0, spec.experts) = INFINITY;
  const auto routes = device().choose_experts({spec, upload(logits)});
  device().finish();
  EXPECT_TRUE(std::isnan(routes->weights[spec.top_k]));
  for (int row = 1; row < logits.rows; ++row) {
    const std::vector<double> scores = scores_in_float64(spec, logits.row(row).first(spec.experts));
    EXPECT_EQ(routes->experts[std::size_t{4} * row], choice_in_float64(spec, scores).front());
    EXPECT_NEAR(routes->weights[4 * row + spec.top_k], 1 / (1 + std::exp(-logits(row, spec.experts))), 1e-6);
  }
}

TEST_P(DeviceOps, ATableOfTokensChoosesExpertsThatTheLogitsWeight) {
  const RouterSpec& spec = kRouters[6];
  const std::vector<TokenId> tokens = {4, 0, 4, 2, 1};
  Matrix logits = random(std::ssize(tokens), spec.experts);
  const auto expert_of = [](int token, int k) { return (97 * token + 41 * k) % 256; };
  const Matrix table = Matrix::of(5, spec.top_k, expert_of);
  const Tensor on_device =
      upload_bytes(std::as_bytes(std::span(table.values)), DType::float32, table.rows, table.cols);
  const auto routes = device().choose_experts({spec, upload(logits), {}, on_device, tokens});
  device().finish();
  for (int row = 0; row < logits.rows; ++row) {
    expect_routes(*routes, row, spec, scores_in_float64(spec, logits.row(row)),
                  Grid<int>::of(1, spec.top_k, [&](int, int k) { return expert_of(tokens[row], k); }).values);
  }
}

TEST_P(DeviceOps, AnOverflowOfARouterSpoilsItsTokensWeightsAndStillNamesRealExperts) {
  for (const RouterSpec& spec : kRouters) {
    Matrix logits = random(4, spec.experts);
    std::ranges::fill(logits.row(0), NAN);
    logits(1, spec.experts - 1) = -INFINITY;
    std::ranges::fill(logits.row(2), -INFINITY);
    const auto routes = device().choose_experts({spec, upload(logits)});
    device().finish();
    for (int row = 0; row < logits.rows; ++row) {
      const auto first = std::ptrdiff_t{row} * routes->per_token;
      const std::set chosen(routes->experts.begin() + first, routes->experts.begin() + first + spec.top_k);
      EXPECT_EQ(std::ssize(chosen), spec.top_k);
      EXPECT_TRUE(*chosen.begin() >= 0 && *chosen.rbegin() < spec.experts);
      EXPECT_EQ(std::isnan(routes->weights[first]), row < 3);
    }
  }
}

}  // namespace
}  // namespace cleave
