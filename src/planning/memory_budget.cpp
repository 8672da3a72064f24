#include "planning/memory_budget.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cache/cache_manager.hpp"
#include "planning/working_memory.hpp"

namespace cleave::planning {
namespace {

constexpr int kSmallestChosenStep = 64;
/// Resident experts leave a sixteenth of their memory for the padding of rows and allocations.
constexpr int kPaddingDivisor = 16;

/// With a Fabric, a rank on a GPU also has its windows for the larger role.
std::int64_t gpu_reserve_bytes(const ClusterPlan& plan) {
  if (!plan.has_fabric()) return kGpuRankBytes;
  constexpr std::int64_t kHeapUnitBytes = 512 * kMiB;  // of which NVSHMEM takes one for itself
  const transport::FabricMember any_rank{.ffn_ranks = plan.settings.ffn_ranks,
                                         .members = plan.settings.ffn_ranks + plan.attention_ranks(),
                                         .window_bytes = plan.window_bytes};
  return kGpuRankBytes + kHeapUnitBytes + round_up(any_rank.all_window_bytes(), kHeapUnitBytes);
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
  const std::int64_t ranks = std::ssize(need.attention_shards) + std::ssize(need.ffn_partitions);
  const std::int64_t fixed_bytes = need.fixed_bytes + (need.is_gpu ? ranks * gpu_reserve_bytes(plan) : 0);
  if (need.free_bytes <= fixed_bytes) {
    throw Error("not enough memory{}: the model needs {}, and {} is free; {}, or choose a smaller model",
                need.place, format_byte_size(fixed_bytes), format_byte_size(need.free_bytes),
                advice(plan, need));
  }
  return need.free_bytes - fixed_bytes;
}

std::int64_t step_bytes(const StepMemory& step, const MemoryNeed& need) {
  double bytes = 0;
  for (const int shard : need.attention_shards) bytes += step.of_attention_rank(shard);
  for (const int partition : need.ffn_partitions) bytes += step.of_ffn_rank(partition);
  for (const int partition : need.links) bytes += step.of_link(partition);
  return std::llround(std::min(bytes, 0x1p62));
}

/// Whether no prompt can make a step outgrow what the caches leave. By default, they take at most half.
bool is_safe_step(const ClusterPlan& plan, const Placement& placement, std::span<const MemoryNeed> needs,
                  const Settings& settings) {
  const StepMemory worst(plan, plan.shape, placement, step_tokens(settings, plan.shape), ExpertLoad::worst);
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

bool has_residents(const ClusterPlan& plan, const MemoryNeed& need) {
  return plan.has_resident_experts() && !need.attention_shards.empty();
}

/// What each attention rank has for its KV cache and its resident experts together. They fill the GPU, so the
/// step counts at its worst, with every route to a resident, and twice, since a scratch grows by doubling.
std::int64_t cache_and_resident_room(const ClusterPlan& plan, const MemoryNeed& need,
                                     const Settings& settings) {
  const StepMemory step(plan, plan.shape, Placement(plan.shape.layers, {}), step_tokens(settings, plan.shape),
                        ExpertLoad::worst);
  const std::int64_t spare = spare_bytes(plan, need);
  return (spare - 2 * std::min(step_bytes(step, need), spare)) / std::ssize(need.attention_shards);
}

std::int64_t resident_room(const ClusterPlan& plan, const MemoryNeed& need, const Settings& settings) {
  const std::int64_t left = cache_and_resident_room(plan, need, settings) - settings.kv_cache_bytes;
  return std::max<std::int64_t>(left, 0) / kPaddingDivisor * (kPaddingDivisor - 1);
}

void check_resident_room(const ClusterPlan& plan, const MemoryNeed& need, const Settings& settings) {
  const std::int64_t room = resident_room(plan, need, settings);
  const std::int64_t wanted = plan.gpu_expert_bytes.value_or(0);
  if (wanted <= room) return;
  throw Error(
      "not enough memory{}: --gpu-expert-memory is {}, and the weights{} and a step leave {} for each "
      "attention rank; lower it, or leave it out",
      need.place, format_byte_size(wanted), settings.kv_cache_bytes > 0 ? ", the KV cache" : "",
      format_byte_size(room));
}

/// The pages of the longest sequence, and the state slots that a cache would take before those.
std::int64_t full_context_bytes(const ModelShape& shape, const Settings& settings) {
  const int tokens = settings.max_model_len > 0 ? settings.max_model_len : shape.max_positions;
  const DType dtype = settings.numerics.dtype;
  const int slots = settings.batch.sequences + cache::CacheCapacity::kMaxSnapshots;
  constexpr std::int64_t kAmpleStateBytes = 4 * kGiB;  // all of a hybrid's slots would fill a GPU
  return ceil_div<std::int64_t>(tokens, shape.cache.page_tokens) * shape.cache.unpadded_page_bytes(dtype) +
         std::min(slots * shape.cache.state_bytes(dtype), kAmpleStateBytes);
}

/// A GPU's cache gives way to resident experts. Unless their size is given, it keeps a quarter of the room
/// and the full context.
std::int64_t default_cache_bytes(const ClusterPlan& plan, const MemoryNeed& need, const Settings& settings,
                                 std::int64_t room) {
  const std::int64_t max_bytes = need.is_gpu ? room / 4 * 3 : room / 2;
  if (!has_residents(plan, need)) return max_bytes;
  const std::int64_t all_experts = plan.weights.of_ffn_ranks / settings.expert_copies;
  const std::int64_t wanted = std::min(plan.gpu_expert_bytes.value_or(all_experts), all_experts);
  const std::int64_t left = cache_and_resident_room(plan, need, settings) -
                            ceil_div<std::int64_t>(wanted, kPaddingDivisor - 1) * kPaddingDivisor;
  const std::int64_t least =
      plan.gpu_expert_bytes ? 1 : std::max(room / 4, full_context_bytes(plan.shape, settings));
  return std::min(max_bytes, std::max(left, least));
}

}  // namespace

void fit_to_memory(const ClusterPlan& plan, const Placement& placement, std::span<const MemoryNeed> needs,
                   Settings& settings) {
  int& tokens = settings.batch.tokens;
  while (!plan.is_step_given && tokens > kSmallestChosenStep &&
         !is_safe_step(plan, placement, needs, settings))
    tokens /= 2;

  const StepMemory step(plan, plan.shape, placement, step_tokens(settings, plan.shape), ExpertLoad::even);
  std::int64_t cache_bytes = std::numeric_limits<std::int64_t>::max();
  for (const MemoryNeed& need : needs) {
    const std::int64_t room = cache_room(plan, need, settings, step);
    if (has_residents(plan, need)) check_resident_room(plan, need, settings);
    cache_bytes = std::min(cache_bytes, default_cache_bytes(plan, need, settings, room));
  }
  if (settings.kv_cache_bytes == 0) settings.kv_cache_bytes = cache_bytes;
}

std::int64_t resident_bytes(const ClusterPlan& plan, const MemoryNeed& need, const Settings& settings) {
  if (!has_residents(plan, need)) return 0;
  const std::int64_t room = resident_room(plan, need, settings);
  return std::min(room, plan.gpu_expert_bytes.value_or(room));
}

std::int64_t unused_bytes(const ClusterPlan& plan, const Placement& placement, const MemoryNeed& need,
                          const Settings& settings) {
  const StepMemory step(plan, plan.shape, placement, step_tokens(settings, plan.shape), ExpertLoad::even);
  cache_room(plan, need, settings, step);
  return spare_bytes(plan, need) - step_bytes(step, need) -
         std::ssize(need.attention_shards) * settings.kv_cache_bytes;
}

void check_memory(const ClusterPlan& plan, const Placement& placement, const MemoryNeed& need,
                  const Settings& settings) {
  unused_bytes(plan, placement, need, settings);
}

}  // namespace cleave::planning
