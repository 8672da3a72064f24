#pragma once

#include <span>
#include <vector>

#include "placement/placement.hpp"
#include "scheduler/scheduler.hpp"

// Cuts a step into micro-batches, so that attention can work on one while the experts have another.
namespace cleave::scheduler {

enum class MicroBatchSplit { token, request };

/// Up to `ubatches` micro-batches in order, as equal in tokens as `split` allows, and none of them empty.
std::vector<std::vector<Scheduler::ScheduledTokens>> split_step(
    std::span<const Scheduler::ScheduledTokens> step, int ubatches, MicroBatchSplit split);

/// The chance that one of so many tokens chooses a given expert, if they choose at random.
double chance_of_use(const placement::ExpertLayer& layer, double tokens);

/// What a step costs on the attention side and on the FFN side.
struct StepCosts {
  std::span<const placement::ExpertLayer> layers;
  double attention_parameters = 0;  // of one layer
  /// The FFN ranks' cores for each core of the attention rank, or 0 if the two sides compete for theirs.
  double ffn_cores_per_core = 0;
  bool shared_experts_on_ffn = false;
};

constexpr int kMaxChosenMicroBatches = 4;

/// The micro-batch count that should be fastest. More of them overlap better, but each reads the weights.
int choose_ubatch_count(int tokens, const StepCosts& costs);

}  // namespace cleave::scheduler
