#include "cuda/twins.hpp"

namespace cleave {
namespace {

/// Each route on its own, as the host would list it.
Matrix sum_route_by_route(Twin& twin, Tensor x, const Routes& routes, const std::vector<Expert>& experts) {
  const Tensor results = twin.blank(static_cast<int>(routes.experts.size()), x.cols);
  const std::array only_row = {0};
  std::vector<ExpertGroup> groups(results.rows);
  for (int route = 0; route < results.rows; ++route)
    groups[route] = {&experts[routes.experts[route]], x.slice_rows(route / routes.per_token, 1), only_row,
                     results.slice_rows(route, 1)};
  std::ranges::sort(groups, {}, &ExpertGroup::expert);
  twin->experts(groups);
  const Matrix each = twin.download(results);
  return Matrix::of(x.rows, x.cols, [&](int token, int col) {
    float sum = 0;
    for (int route = token * routes.per_token; route < (token + 1) * routes.per_token; ++route)
      sum += routes.weights[route] * each(route, col);
    return sum;
  });
}

TEST_F(OnAGpu, ATableOfExpertsRunsPendingRoutesAsTheHostWould) {
  constexpr int kHidden = 136;
  struct Layer {
    int experts;
    WeightFormat routed, shared;
    int shared_width;
  };
  for (const Layer& layer :
       {Layer{5, {WeightEncoding::mxfp4, false}, {WeightEncoding::float8, false}, 24},
        {600, {WeightEncoding::bfloat16, false}, {WeightEncoding::bfloat16, false}, 48},
        {3, {WeightEncoding::int8, false, true}, {WeightEncoding::int8, false, true}, 24},
        {4, {}, {}, 40}}) {
    Twin twin = gpu();
    std::vector<Expert> experts(layer.experts);
    for (Expert& expert : experts) expert = twin.expert(layer.routed, kHidden, 24);
    experts.push_back(twin.expert(layer.shared, kHidden, layer.shared_width));
    const std::unique_ptr<ExpertTable> table =
        twin->make_expert_table(experts, layer.routed.exact ? DType::float32 : DType::bfloat16);
    for (const int tokens : {1, 7, 25, 70}) {
      const Tensor x = twin.random(tokens, kHidden);
      const Tensor out = twin.blank(tokens, kHidden);
      const auto routes =
          twin->choose_experts({{.experts = layer.experts, .top_k = 2, .has_shared_expert = true},
                                twin.random(tokens, layer.experts)});
      ASSERT_TRUE(routes->are_pending);
      table->run(x, *routes, out);
      const Matrix actual = twin.download(out);
      ASSERT_FALSE(routes->are_pending);
      // Only the table rounds results, as the wire would have.
      EXPECT_TRUE(
          is_near(actual, sum_route_by_route(twin, x, *routes, experts), layer.routed.exact ? 1e-5 : 0x1p-7))
          << describe(layer.routed) << ", " << tokens << " tokens";
    }
  }
}

TEST_F(OnAGpu, ATableOfTokensMayNameOneExpertSeveralTimes) {
  constexpr int kHidden = 4096;
  Twin twin = gpu();
  std::vector<Expert> experts(6);
  for (Expert& expert : experts) expert = twin.expert({WeightEncoding::mxfp4, false}, kHidden, 8);
  const Tensor x = twin.random(1, kHidden);
  const Tensor out = twin.blank(1, kHidden);
  const std::unique_ptr<ExpertTable> table = twin->make_expert_table(experts, DType::float32);
  const auto routes = twin->choose_experts(
      {{.experts = 6, .top_k = 6}, twin.random(1, 6), {}, twin.upload(Matrix(1, 6, 2)), std::array{0}});
  table->run(x, *routes, out);
  const Matrix actual = twin.download(out);
  EXPECT_TRUE(is_near(actual, sum_route_by_route(twin, x, *routes, experts), 1e-5));
}

}  // namespace
}  // namespace cleave
