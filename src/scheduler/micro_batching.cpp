#include "scheduler/micro_batching.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/arithmetic.hpp"

namespace cleave::scheduler {
namespace {

/// For each micro-batch, the tokens up to its end. `ends` is the same for each request.
std::vector<std::int64_t> ubatch_ends(const std::vector<std::int64_t>& ends, std::int64_t ubatches,
                                      MicroBatchSplit split) {
  const std::int64_t tokens = ends.back();
  ubatches = std::min(ubatches, split == MicroBatchSplit::token ? tokens : std::ssize(ends));
  std::vector<std::int64_t> cuts;
  auto first = ends.begin();
  for (std::int64_t ubatch = 1; ubatch <= ubatches; ++ubatch) {
    if (split == MicroBatchSplit::token) {
      cuts.push_back(ceil_div(tokens * ubatch, ubatches));
      continue;
    }
    // The nearest boundary that leaves a request for each later micro-batch. Ties go by request counts.
    const auto unevenness = [&](const std::int64_t& end) {
      const std::int64_t requests = &end - ends.data() + 1;
      return std::pair(std::abs(end * ubatches - tokens * ubatch),
                       std::abs(requests * ubatches - std::ssize(ends) * ubatch));
    };
    first = std::ranges::min_element(first, ends.end() - (ubatches - ubatch), {}, unevenness);
    cuts.push_back(*first++);
  }
  return cuts;
}

double ffn_cost(const placement::ExpertLayer& layer, double tokens) {
  const double experts_used = layer.experts * chance_of_use(layer, tokens);
  return layer.expert_parameters *
         std::max(tokens * layer.routes_per_token, experts_used * placement::kMemoryBoundRows);
}

double step_time(int tokens, int ubatches, const StepCosts& costs) {
  const double ubatch_tokens = static_cast<double>(tokens) / ubatches;
  const auto layers = static_cast<double>(costs.layers.size());
  const double rows = std::max<double>(ubatch_tokens, placement::kMemoryBoundRows);
  double attention = layers * costs.attention_parameters * rows;
  double ffn = 0;
  for (const placement::ExpertLayer& layer : costs.layers) {
    const double shared = layer.shared_parameters * rows;
    if (costs.shared_experts_on_ffn) {
      ffn += shared / costs.ffn_cores_per_core;
    } else {
      attention += shared;
    }
    if (layer.stays_on_attention) {
      attention += ffn_cost(layer, ubatch_tokens);
    } else {
      ffn += ffn_cost(layer, ubatch_tokens) / costs.ffn_cores_per_core;
    }
  }
  if (ubatches == 1) return attention + ffn;
  // The slower side is always busy, but for one layer of one micro-batch while the pipeline fills.
  return ubatches * std::max(attention, ffn) + std::min(attention, ffn) / layers;
}

}  // namespace

std::vector<std::vector<Scheduler::ScheduledTokens>> split_step(
    std::span<const Scheduler::ScheduledTokens> step, int ubatches, MicroBatchSplit split) {
  std::vector<std::int64_t> ends;
  for (const Scheduler::ScheduledTokens& slice : step)
    ends.push_back((ends.empty() ? 0 : ends.back()) + slice.tokens);
  const std::vector<std::int64_t> cuts = ubatch_ends(ends, ubatches, split);

  std::vector<std::vector<Scheduler::ScheduledTokens>> slices(cuts.size());
  std::size_t ubatch = 0;
  std::int64_t placed = 0;
  for (Scheduler::ScheduledTokens rest : step) {
    while (rest.tokens > 0) {
      const auto tokens = static_cast<int>(std::min<std::int64_t>(rest.tokens, cuts[ubatch] - placed));
      slices[ubatch].push_back({rest.id, rest.first_position, tokens, rest.blocks});
      rest.first_position += tokens;
      rest.tokens -= tokens;
      placed += tokens;
      if (placed == cuts[ubatch]) ++ubatch;
    }
  }
  return slices;
}

double chance_of_use(const placement::ExpertLayer& layer, double tokens) {
  return 1 - std::pow(1 - 1.0 * layer.routes_per_token / layer.experts, tokens);
}

int choose_ubatch_count(int tokens, const StepCosts& costs) {
  constexpr double kWorthwhile = 0.95;  // the estimate leaves out what a micro-batch costs to start
  int best = 1;
  for (int ubatches = 2; costs.ffn_cores_per_core > 0 && ubatches <= std::min(kMaxChosenMicroBatches, tokens);
       ++ubatches) {
    if (step_time(tokens, ubatches, costs) < kWorthwhile * step_time(tokens, best, costs)) best = ubatches;
  }
  return best;
}

}  // namespace cleave::scheduler
