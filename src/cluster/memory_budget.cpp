#include "cluster/memory_budget.hpp"

#include <algorithm>

namespace cleave {
namespace {

/// The rows that an attention rank holds in the largest step: the residual, and its way to the experts and
/// back.
std::int64_t step_bytes(const ClusterPlan& plan) {
  const auto cols = static_cast<std::int64_t>(plan.shape.costs.residual_cols) + 3L * plan.shape.hidden_size;
  return step_tokens(plan) * cols * size_of(DType::float32) / plan.settings.tensor_parallel_size;
}

/// On a GPU, each rank has a context, cuBLAS, workspaces, and a Fabric's windows for the larger role.
std::int64_t working_bytes(const ClusterPlan& plan, int ranks_on_gpu) {
  if (ranks_on_gpu == 0) return 128 * kMiB;
  if (!plan.has_fabric()) return ranks_on_gpu * kGiB;
  constexpr std::int64_t kHeapUnitBytes = 512 * kMiB;  // of which NVSHMEM takes one for itself
  const Membership any_rank{.ffn_ranks = plan.settings.ffn_ranks,
                            .members = plan.settings.ffn_ranks + plan.attention_ranks(),
                            .window_bytes = plan.window_bytes};
  return ranks_on_gpu * (kGiB + kHeapUnitBytes + round_up(any_rank.all_window_bytes(), kHeapUnitBytes));
}

std::string advice(const ClusterPlan& plan, const MemoryNeed& need) {
  std::string text = plan.weights.are_quantized ? "" : "use --quantization int8, ";
  if (need.ranks_on_gpu == 0) return text + "add a machine";
  const bool are_experts_in_ram = plan.settings.ffn_ranks > 0 && !plan.is_on_gpu(protocol::Role::ffn);
  return text + (are_experts_in_ram ? "" : "give the experts to FFN ranks with --ffn-device cpu, ") +
         "use more GPUs";
}

}  // namespace

std::int64_t step_tokens(const ClusterPlan& plan) {
  const Settings& settings = plan.settings;
  const std::int64_t longest = settings.max_model_len > 0 ? settings.max_model_len : plan.shape.max_positions;
  return std::min<std::int64_t>(settings.batch.tokens, settings.batch.sequences * longest);
}

std::int64_t budget_memory(const ClusterPlan& plan, std::int64_t kv_cache_bytes, const MemoryNeed& need) {
  const std::int64_t fixed_bytes = need.weight_bytes + working_bytes(plan, need.ranks_on_gpu);
  if (need.free_bytes <= fixed_bytes) {
    throw Error("not enough memory{}: the model needs {}, and {} is free; {}, or choose a smaller model",
                need.place, format_byte_size(fixed_bytes), format_byte_size(need.free_bytes),
                advice(plan, need));
  }
  if (need.attention_ranks == 0) return 0;
  std::int64_t spare = (need.free_bytes - fixed_bytes) / need.attention_ranks;
  if (step_bytes(plan) >= spare) {
    throw Error(
        "not enough memory{}: a step of {} tokens needs {} on each attention rank, and the weights leave {}; "
        "lower --max-num-batched-tokens",
        need.place, plan.settings.batch.tokens, format_byte_size(step_bytes(plan)), format_byte_size(spare));
  }
  spare -= step_bytes(plan);
  if (kv_cache_bytes > spare) {
    throw Error(
        "not enough memory{}: --kv-cache-memory is {}, and the weights and a step leave {} for each "
        "attention rank",
        need.place, format_byte_size(kv_cache_bytes), format_byte_size(spare));
  }
  if (kv_cache_bytes > 0) return kv_cache_bytes;
  return need.ranks_on_gpu > 0 ? spare / 4 * 3 : spare / 2;
}

}  // namespace cleave
