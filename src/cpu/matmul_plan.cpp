#include "cpu/matmul_plan.hpp"

#include <algorithm>
#include <utility>

namespace cleave::cpu {
namespace {

constexpr int kMaxTaskOutputs = 1024;
// In sizing tasks, fewer rows count as this many: the weights must be read all the same.
constexpr int kMinRowsCharged = 8;
// Each strip reads its weights again, and needs so many rows to repay that.
constexpr int kMinStripRows = 24;

/// Some rows of one slice of a weight.
struct Strip {
  OutputBlock block;
  std::int64_t granule_cost;
  std::int64_t order;  // the cost of a granule over all the matmul's rows, so that its strips stay together
};

/// As tall as the kernels allow, unless the weights are so narrow that threads would be idle.
int strip_rows(std::span<const MatmulRows> matmuls, int granule, int threads) {
  std::int64_t granule_rows = 0;
  for (const MatmulRows& matmul : matmuls)
    granule_rows += std::int64_t{matmul.rows} * ceil_div(matmul.weight->outputs, granule);
  return static_cast<int>(
      std::clamp<std::int64_t>(ceil_div(granule_rows, threads), kMinStripRows, kMaxMatmulRows));
}

/// By node.
std::vector<std::vector<Strip>> cut_into_strips(const Workers& workers, std::span<const MatmulRows> matmuls,
                                                int granule) {
  const int max_rows = strip_rows(matmuls, granule, workers.threads());
  std::vector<std::vector<Strip>> strips(workers.nodes().size());
  for (std::vector<Strip>& of_node : strips) of_node.reserve(matmuls.size());
  for (int index = 0; const auto& [weight, first_row, all_rows] : matmuls) {
    const std::int64_t bytes = weight->kernels->panel_bytes(weight->inputs);
    for (int done = 0, left = ceil_div(all_rows, max_rows); left > 0; --left) {
      const int rows = ceil_div(all_rows - done, left);
      for (const PackedWeight::Slice& slice : weight->slices) {
        strips[slice.node].push_back(
            {{index, first_row + done, rows, slice.first_output, slice.panels.outputs},
             std::max(rows, kMinRowsCharged) * bytes,
             std::max(all_rows, kMinRowsCharged) * bytes});
      }
      done += rows;
    }
    ++index;
  }
  return strips;
}

}  // namespace

// Guided self-scheduling: tasks shrink as a node's work runs out. Long ones prefetch well, and short ones let
// the threads finish together. For that, the matmuls whose shortest tasks are long come first.
MatmulPlan plan_matmuls(const Workers& workers, std::span<const MatmulRows> matmuls, int granule) {
  MatmulPlan plan;
  plan.tasks.reserve(8L * workers.threads());
  std::int64_t total_cost = 0;
  std::int64_t largest_cost = 0;
  for (int node = 0; std::vector<Strip> & strips : cut_into_strips(workers, matmuls, granule)) {
    std::ranges::sort(strips, {},
                      [](const Strip& strip) { return std::pair(-strip.order, strip.block.first_row); });
    std::int64_t cost_left = 0;
    for (const Strip& strip : strips)
      cost_left += strip.granule_cost * ceil_div(strip.block.outputs, granule);
    total_cost += cost_left;
    const int threads = workers.threads_of_node(node++);
    const std::size_t tasks_before = plan.tasks.size();
    for (const Strip& strip : strips) {
      // A task takes at most half of a thread's share of what is left.
      const std::int64_t cost_for_each_granule = 2 * strip.granule_cost * threads;
      auto granules = static_cast<int>(
          std::clamp<std::int64_t>(cost_left / cost_for_each_granule, 1, kMaxTaskOutputs / granule));
      OutputBlock task = strip.block;
      for (int left = ceil_div(task.outputs, granule); left > 0; left -= granules) {
        while (granules > 1 && (granules > left || granules * cost_for_each_granule > cost_left)) --granules;
        task.outputs =
            std::min(granules * granule, strip.block.first_output + strip.block.outputs - task.first_output);
        plan.tasks.push_back(task);
        task.first_output += task.outputs;
        cost_left -= granules * strip.granule_cost;
        largest_cost = std::max(largest_cost, granules * strip.granule_cost);
      }
    }
    plan.tasks_by_node.push_back(static_cast<int>(plan.tasks.size() - tasks_before));
  }
  if (total_cost > 0)
    plan.largest_share = static_cast<double>(largest_cost) / static_cast<double>(total_cost);
  return plan;
}

}  // namespace cleave::cpu
