#include "planning/memory.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"

namespace cleave::planning {
namespace {

using protocol::Role;

std::int64_t cache_bytes(const Layout& layout, const Workload& workload) {
  const Settings& settings = layout.settings();
  const auto sequence_bytes = [&](int tokens) {
    return ceil_div(tokens, layout.shape().cache.page_tokens) * layout.page_bytes() + layout.state_bytes();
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

/// The RAM at one end of a link to an FFN rank. A GPU pins the whole window.
std::int64_t link_bytes(const Layout& layout, Role end, int ffn_rank) {
  return layout.options().is_on_gpu(end) ? layout.options().window_bytes
                                         : std::llround(layout.step_memory().of_link(ffn_rank));
}

/// A rank's process and links, which are in RAM wherever it computes.
std::int64_t host_bytes(const Layout& layout, Role role, int rank) {
  const ClusterOptions& options = layout.options();
  if (role == Role::ffn)
    return process_bytes(options.ffn_threads) + layout.attention_ranks() * link_bytes(layout, role, rank);
  std::int64_t bytes = process_bytes(options.attention_threads);
  for (int peer = 0; peer < layout.ffn_ranks(); ++peer) bytes += link_bytes(layout, role, peer);
  return bytes;
}

std::int64_t working_bytes(const Layout& layout, Role role, int rank, double scratch) {
  return std::llround(scratch) +
         (layout.options().is_on_gpu(role) ? kGpuRankBytes : host_bytes(layout, role, rank));
}

}  // namespace

Memory attention_memory(const Layout& layout, const Workload& workload, int shard) {
  return {layout.shard_bytes(shard) + layout.options().gpu_expert_bytes.value_or(0),
          cache_bytes(layout, workload),
          working_bytes(layout, Role::attention, shard, layout.step_memory().of_attention_rank(shard))};
}

Memory ffn_memory(const Layout& layout, int rank) {
  return {layout.expert_bytes(rank), 0,
          working_bytes(layout, Role::ffn, rank, layout.step_memory().of_ffn_rank(rank))};
}

std::vector<std::int64_t> needs_by_site(const Layout& layout, const Workload& workload) {
  std::vector<std::int64_t> needs(layout.sites().size());
  needs.front() = kFrontEndBytes;
  const auto add_rank = [&](int site, Role role, int rank, const Memory& memory) {
    needs[site] += memory.total();
    if (layout.sites()[site].is_gpu) needs[layout.sites()[site].machine] += host_bytes(layout, role, rank);
  };
  for (int rank = 0; rank < layout.attention_ranks(); ++rank) {
    const int shard = rank % layout.shards();
    add_rank(layout.attention_site(rank), Role::attention, shard, attention_memory(layout, workload, shard));
  }
  const Arrangement& arrangement = layout.arrangement();
  for (int rank = 0; const int machine : arrangement.ffn_machines) {
    add_rank(layout.ffn_site(rank), Role::ffn, rank, ffn_memory(layout, rank));
    if (layout.options().may_share_memory()) {
      needs[machine] -=
          std::ranges::count(arrangement.attention_machines, machine) *
          std::min(link_bytes(layout, Role::attention, rank), link_bytes(layout, Role::ffn, rank));
    }
    ++rank;
  }
  return needs;
}

}  // namespace cleave::planning
