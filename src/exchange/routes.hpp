#pragma once

#include <vector>

namespace cleave {

/// The experts that a batch's tokens chose, in the order in which their rows are added.
struct Routes {
  int per_token = 0;
  std::vector<int> experts;    // [tokens, per_token]
  std::vector<float> weights;  // the same shape
};

}  // namespace cleave
