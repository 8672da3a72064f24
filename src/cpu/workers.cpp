#include "cpu/workers.hpp"

#include <bit>
#include <utility>

namespace cleave::cpu {
namespace {

ThreadPool start_pool(const Threads& threads) {
  std::vector<int> threads_by_node(threads.nodes.size());
  std::ranges::transform(threads.nodes, threads_by_node.begin(), &NumaNode::cores);
  const auto bind = [&threads](int node) {
    if (threads.binder) threads.binder->bind_thread(threads.nodes[node].index);
  };
  bind(0);
  return ThreadPool(threads_by_node, bind);
}

}  // namespace

Workers::Workers(const KernelTable& kernels, Threads threads)
    : threads_(std::move(threads)),
      pool_(start_pool(threads_)),
      kernels_(kernels),
      workspaces_(pool_.size()) {
  if (threads_.projected > 0) profiler_.emplace(threads_.projected);
}

Mapping Workers::allocate(std::int64_t bytes, std::span<const NumaNode> nodes) const {
  Mapping memory = map_private(bytes);
  if (threads_.binder) threads_.binder->bind_memory({memory.get(), static_cast<std::size_t>(bytes)}, nodes);
  return memory;
}

// Guided self-scheduling: a piece takes at most half of a thread's share of what is left in the middle of its
// item. The floor bounds the number of pieces, as each may leave a partial result.
ReductionPlan Workers::plan_reductions(std::span<const Reduction> items) const {
  constexpr int kFinestShare = 8;  // of a thread's work, before rounding down to a power of two
  std::int64_t total_cost = 0;
  for (const Reduction& item : items) total_cost += (item.end_unit - item.first_unit) * item.unit_cost;

  ReductionPlan plan;
  plan.pieces.reserve(items.size() + std::size_t{kFinestShare} * threads());
  std::int64_t cost_left = total_cost;
  std::int64_t largest_cost = 0;
  for (int index = 0; const auto& [first, end, unit_cost] : items) {
    const std::int64_t cost = (end - first) * unit_cost;
    const std::int64_t piece_cost =
        threads() == 1 ? cost : std::max((cost_left - cost / 2) / 2, total_cost / kFinestShare) / threads();
    cost_left -= cost;
    const auto affordable = static_cast<unsigned>(std::clamp<std::int64_t>(piece_cost / unit_cost, 1, end));
    const auto block = static_cast<int>(
        std::cmp_less(affordable, end - first) ? std::bit_floor(affordable) : std::bit_ceil<unsigned>(end));
    Piece piece{index, first, first, block, first / block, ceil_div(end, block)};
    for (int edge = (piece.first_block + 1) * block; piece.first_unit < end; edge += block) {
      piece.end_unit = std::min(edge, end);
      plan.pieces.push_back(piece);
      piece.first_unit = edge;
    }
    largest_cost = std::max(largest_cost, std::min(block, end - first) * unit_cost);
    ++index;
  }
  if (total_cost > 0)
    plan.largest_share = static_cast<double>(largest_cost) / static_cast<double>(total_cost);
  return plan;
}

}  // namespace cleave::cpu
