#pragma once

#include <cmath>
#include <vector>

#include "cpu/latent_kernel_table.hpp"

namespace cleave::cpu {

/// What some queries make of a run of their keys.
struct SplitKvPartial {
  std::vector<float> means;  // [queries, value columns]
  std::vector<SoftmaxMass> masses;

  /// Takes in the next run. A query that sees none of it keeps its bits.
  void append(const SplitKvPartial& next) {
    const std::size_t cols = means.size() / masses.size();
    for (std::size_t query = 0; query < masses.size(); ++query) {
      const SoftmaxMass ours = masses[query];
      const SoftmaxMass theirs = next.masses[query];
      if (theirs.total == 0) continue;
      const float peak = std::fmax(ours.peak, theirs.peak);
      const float kept = ours.total * std::exp(ours.peak - peak);
      const float added = theirs.total * std::exp(theirs.peak - peak);
      const float total = kept + added;
      for (std::size_t at = query * cols; at < (query + 1) * cols; ++at) {
        means[at] = means[at] * (kept / total) + next.means[at] * (added / total);
      }
      masses[query] = {peak, total};
    }
  }
};

}  // namespace cleave::cpu
