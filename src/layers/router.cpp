#include "layers/router.hpp"

#include <cmath>

#include "base/top_k.hpp"

namespace cleave {

void Router::route(Device& device, Stage& stage) const {
  const Tensor logits = stage.gate_logits.reshape(device, stage.normed.rows, spec_.experts);
  device.linear(stage.normed, *gate_, logits);
  std::vector<float> values(std::int64_t{logits.rows} * logits.cols);
  device.download(logits, values);
  stage.routes = choose_experts(values, spec_);
}

Routes choose_experts(std::span<const float> logits, RouterSpec spec) {
  const std::size_t tokens = logits.size() / spec.experts;
  Routes routes{spec.top_k, std::vector<int>(tokens * spec.top_k), std::vector<float>(tokens * spec.top_k)};
  for (std::size_t token = 0; token < tokens; ++token) {
    const std::span row = logits.subspan(token * spec.experts, spec.experts);
    const std::span best = std::span(routes.experts).subspan(token * spec.top_k, spec.top_k);
    const std::span weights = std::span(routes.weights).subspan(token * spec.top_k, spec.top_k);
    find_largest(row, best);

    const auto odds = [peak = row[best.front()]](float logit) { return std::exp(logit - peak); };
    float total = 0;
    for (int k = 0; k < spec.top_k; ++k) total += weights[k] = odds(row[best[k]]);
    if (!spec.normalize) {
      total = 0;
      for (const float logit : row) total += odds(logit);
    }
    for (float& weight : weights) weight /= total;
  }
  return routes;
}

Routes choose_all_experts(int tokens, int experts) {
  const std::int64_t count = std::int64_t{tokens} * experts;
  Routes routes{experts, std::vector<int>(count), std::vector<float>(count, 1)};
  for (std::int64_t route = 0; route < count; ++route)
    routes.experts[route] = static_cast<int>(route % experts);
  return routes;
}

}  // namespace cleave
