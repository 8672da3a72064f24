#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "tensor/routing.hpp"

// The shapes at which the exchange is timed, here and by the programs that it is compared with.
namespace cleave::bench {

struct ExchangeShape {
  std::vector<int> tokens;  // for each attention rank
  int hidden = 0;
  int experts = 0;
  int top_k = 0;
};

/// Four of afd-plugin's operator benchmarks, and DeepSeek-V4-Flash at decode and at prefill.
inline std::vector<ExchangeShape> exchange_shapes() {
  return {{{1025, 1024}, 256, 8, 3}, {{1025, 1024}, 256, 256, 2}, {{49, 48}, 256, 8, 3},
          {{7, 5}, 7168, 8, 2},      {{8}, 4096, 256, 6},         {{1024}, 4096, 256, 6}};
}

/// Distinct experts for each of one rank's tokens, sampled uniformly, with equal weights.
inline Routes sample_routes(const ExchangeShape& shape, int rank) {
  std::mt19937 random(rank);
  std::vector<int> experts(shape.experts);
  std::iota(experts.begin(), experts.end(), 0);
  Routes routes{shape.top_k};
  for (int token = 0; token < shape.tokens[rank]; ++token) {
    std::shuffle(experts.begin(), experts.end(), random);
    routes.experts.insert(routes.experts.end(), experts.begin(), experts.begin() + shape.top_k);
  }
  routes.weights.assign(routes.experts.size(), 1.0F / static_cast<float>(shape.top_k));
  return routes;
}

}  // namespace cleave::bench
