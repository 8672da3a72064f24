#include "cluster/memory_budget.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cluster/working_memory.hpp"

namespace cleave {
namespace {

constexpr int kSmallestChosenStep = 64;

/// On a GPU, each rank has a context, cuBLAS, workspaces, and a Fabric's windows for the larger role.
std::int64_t gpu_reserve_bytes(const ClusterPlan& plan) {
  if (!plan.has_fabric()) return kGiB;
  constexpr std::int64_t kHeapUnitBytes = 512 * kMiB;  // of which NVSHMEM takes one for itself
  const Membership any_rank{.ffn_ranks = plan.settings.ffn_ranks,
                            .members = plan.settings.ffn_ranks + plan.attention_ranks(),
                            .window_bytes = plan.window_bytes};
  return kGiB + kHeapUnitBytes + round_up(any_rank.all_window_bytes(), kHeapUnitBytes);
}

std::string advice(const ClusterPlan& plan, const MemoryNeed& need) {
  std::string text = plan.weights.are_quantized ? "" : "use --quantization int8, ";
  if (!need.is_gpu) return text + "add a machine";
  const bool are_experts_in_ram = plan.settings.ffn_ranks > 0 && !plan.is_on_gpu(protocol::Role::ffn);
  return text + (are_experts_in_ram ? "" : "give the experts to FFN ranks with --ffn-device cpu, ") +
         "use more GPUs";
}

/// What is left for steps and caches.
std::int64_t spare_bytes(const ClusterPlan& plan, const MemoryNeed& need) {
  const std::int64_t ranks = std::ssize(need.attention_shards) + std::ssize(need.ffn_parts);
  const std::int64_t fixed_bytes = need.fixed_bytes + (need.is_gpu ? ranks * gpu_reserve_bytes(plan) : 0);
  if (need.free_bytes <= fixed_bytes) {
    throw Error("not enough memory{}: the model needs {}, and {} is free; {}, or choose a smaller model",
                need.place, format_byte_size(fixed_bytes), format_byte_size(need.free_bytes),
                advice(plan, need));
  }
  return need.free_bytes - fixed_bytes;
}

StepMemory step_memory(const ClusterPlan& plan, const Settings& settings, ExpertLoad load) {
  return {plan, plan.shape, settings.placement(plan.shape.layers), step_tokens(settings, plan.shape), load};
}

std::int64_t step_bytes(const StepMemory& step, const MemoryNeed& need) {
  double bytes = 0;
  for (const int shard : need.attention_shards) bytes += step.of_attention_rank(shard);
  for (const int part : need.ffn_parts) bytes += step.of_ffn_rank(part);
  for (const int part : need.links) bytes += step.of_link(part);
  return std::llround(std::min(bytes, 0x1p62));
}

/// Whether no prompt can make a step outgrow what the caches leave. By default, they take at most half.
bool is_safe_step(const ClusterPlan& plan, std::span<const MemoryNeed> needs, const Settings& settings) {
  const StepMemory worst = step_memory(plan, settings, ExpertLoad::worst);
  return std::ranges::all_of(needs, [&](const MemoryNeed& need) {
    const std::int64_t spare = spare_bytes(plan, need);
    const std::int64_t left = spare - step_bytes(worst, need);
    if (need.attention_shards.empty()) return left >= 0;
    if (settings.kv_cache_bytes == 0) return left >= spare / 2;
    return left / std::ssize(need.attention_shards) >= settings.kv_cache_bytes;
  });
}

/// What a step leaves for the KV cache of each attention rank. Throws unless it fits, with the given cache.
std::int64_t cache_room(const ClusterPlan& plan, const MemoryNeed& need, const Settings& settings,
                        const StepMemory& step) {
  const std::int64_t spare = spare_bytes(plan, need);
  const std::int64_t for_step = step_bytes(step, need);
  if (for_step >= spare) {
    throw Error(
        "not enough memory{}: a step of {} tokens needs {} for scratch and links, and the weights leave {}; "
        "lower --max-num-batched-tokens, or use fewer ranks",
        need.place, settings.batch.tokens, format_byte_size(for_step), format_byte_size(spare));
  }
  if (need.attention_shards.empty()) return std::numeric_limits<std::int64_t>::max();
  const std::int64_t room = (spare - for_step) / std::ssize(need.attention_shards);
  if (settings.kv_cache_bytes > room) {
    throw Error(
        "not enough memory{}: --kv-cache-memory is {}, and the weights and a step leave {} for each "
        "attention rank",
        need.place, format_byte_size(settings.kv_cache_bytes), format_byte_size(room));
  }
  return room;
}

}  // namespace

void fit_to_memory(const ClusterPlan& plan, std::span<const MemoryNeed> needs, Settings& settings) {
  int& tokens = settings.batch.tokens;
  while (!plan.is_step_given && tokens > kSmallestChosenStep && !is_safe_step(plan, needs, settings))
    tokens /= 2;

  const StepMemory step = step_memory(plan, settings, ExpertLoad::even);
  std::int64_t cache_bytes = std::numeric_limits<std::int64_t>::max();
  for (const MemoryNeed& need : needs) {
    const std::int64_t room = cache_room(plan, need, settings, step);
    cache_bytes = std::min(cache_bytes, need.is_gpu ? room / 4 * 3 : room / 2);
  }
  if (settings.kv_cache_bytes == 0) settings.kv_cache_bytes = cache_bytes;
}

void check_memory(const ClusterPlan& plan, const MemoryNeed& need, const Settings& settings) {
  cache_room(plan, need, settings, step_memory(plan, settings, ExpertLoad::even));
}

}  // namespace cleave
