#include "planning/memory.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"

namespace cleave::planning {
namespace {

std::int64_t cache_bytes(const Layout& layout, const Workload& workload) {
  const Settings& settings = layout.settings();
  const ModelSizes& model = layout.model();
  const auto sequence_bytes = [&](int tokens) {
    return ceil_div(tokens, model.shape.cache.page_tokens) * model.page_bytes + model.state_bytes;
  };
  const std::int64_t least = sequence_bytes(std::max(workload.context, settings.max_model_len));
  if (settings.kv_cache_bytes > 0 && settings.kv_cache_bytes < least) {
    throw Error(
        "--kv-cache-memory is {}, but one sequence needs {}; raise it, or lower --context and "
        "--max-model-len",
        format_byte_size(settings.kv_cache_bytes), format_byte_size(least));
  }
  if (settings.kv_cache_bytes > 0) return settings.kv_cache_bytes;
  return std::max(workload.sequences * sequence_bytes(workload.context), least);
}

}  // namespace

Memory attention_memory(const Layout& layout, const Workload& workload, int shard) {
  const StepMemory& step = layout.step_memory();
  double working = step.of_attention_rank(shard);
  for (int rank = 0; rank < layout.ffn_ranks(); ++rank) working += step.of_link(rank);
  return {layout.model().shard_bytes[shard] + layout.expert_bytes(layout.attention_holder()),
          cache_bytes(layout, workload),
          process_bytes(layout.options().attention_threads) + std::llround(working)};
}

Memory ffn_memory(const Layout& layout, int rank) {
  const StepMemory& step = layout.step_memory();
  const double working = step.of_ffn_rank(rank) + layout.attention_ranks() * step.of_link(rank);
  return {layout.expert_bytes(rank), 0, process_bytes(layout.options().ffn_threads) + std::llround(working)};
}

std::int64_t attention_side_bytes(const Layout& layout, const Workload& workload) {
  const std::int64_t shared =
      layout.options().may_share_memory() ? std::llround(layout.step_memory().of_link(0)) : 0;
  std::int64_t of_replica = 0;
  for (int shard = 0; shard < layout.shards(); ++shard)
    of_replica += attention_memory(layout, workload, shard).total() - shared;
  return kFrontEndBytes + layout.options().replicas * of_replica;
}

}  // namespace cleave::planning
