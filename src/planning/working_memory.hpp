#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "planning/cluster_plan.hpp"
#include "planning/expert_load.hpp"

// The one estimate of what a cluster needs besides its weights and caches. `plan` prints it, and the start
// checks it.
namespace cleave::planning {

/// The front end's process, with its tokenizer.
constexpr std::int64_t kFrontEndBytes = 64 * kMiB;

/// A rank's process at rest. Each thread has a workspace, of one huge page, and up to half as much
/// again for split-KV partials.
constexpr std::int64_t process_bytes(int threads) { return (13 + 3 * std::max(threads, 1)) * kMiB; }

/// On a GPU, each rank has a context, cuBLAS and workspaces.
constexpr std::int64_t kGpuRankBytes = kGiB;

/// The most tokens that a step can have.
int step_tokens(const Settings& settings, const ModelShape& shape);

/// The bytes that full steps touch, and that then stay resident.
class StepMemory {
 public:
  StepMemory() = default;
  StepMemory(const ClusterOptions& options, const ModelShape& shape, const Placement& placement, int tokens,
             ExpertLoad load);

  /// Its scratch, its own experts' scratch, and its half of the windows within its replica.
  double of_attention_rank(int shard) const { return attention_ + (shard == 0 ? logits_ : 0); }
  double of_ffn_rank(int partition) const { return expert_scratch_[partition]; }
  /// The exchange buffers between one attention rank and an FFN rank. Shared memory has one copy of them, and
  /// any other link has one at each end.
  double of_link(int partition) const { return slots_[partition]; }

 private:
  double attention_ = 0;
  double logits_ = 0;
  // By holder.
  std::vector<double> expert_scratch_;
  std::vector<double> slots_;
};

}  // namespace cleave::planning
