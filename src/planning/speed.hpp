#pragma once

#include "planning/layout.hpp"
#include "planning/work_time.hpp"

// The time of a step, from its weights' bytes, its arithmetic and its exchanges.
namespace cleave::planning {

/// What each of some replicas runs, again and again.
struct Step {
  int replicas = 1;
  int sequences = 1;
  int tokens = 1;    // over all sequences
  int position = 0;  // of a token, on average
};

struct Rate {
  double tokens_per_second = 0;  // over all replicas
  Limit bottleneck = Limit::attention_memory;
};

/// With the best number of micro-batches that `serve` might choose, unless the settings fix one.
Rate estimate_rate(const Layout& layout, const Network& network, const Step& step);

}  // namespace cleave::planning
