#include "cluster/cluster_plan.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/log.hpp"
#include "exchange/wire.hpp"
#include "models/registry.hpp"
#include "models/weighing.hpp"
#include "transport/shared_memory.hpp"

namespace cleave {
namespace {

void check_window(const ClusterPlan& plan) {
  const wire::Format format = plan.settings.wire_format(plan.shape.hidden_size);
  for (const ExpertLayer& layer : plan.shape.layers) {
    const std::int64_t least = window_bytes_for(wire::slot_bytes_for(format, layer.all_routes_per_token()));
    if (plan.settings.ffn_ranks > 0 && !layer.stays_on_attention && plan.window_bytes < least) {
      throw Error("--window-size is {} bytes, but one token of this model needs {}", plan.window_bytes,
                  least);
    }
  }
}

/// Checks that the weights fit, and by default gives the KV caches half of what they leave.
void budget_memory(ClusterPlan& plan, std::int64_t free_bytes) {
  constexpr std::int64_t kWorkingBytes = 128 * kMiB;
  Settings& settings = plan.settings;
  const bool quantized = settings.numerics.quantization != Quantization::none;
  const std::int64_t spare = free_bytes - plan.weight_bytes - kWorkingBytes;
  if (spare <= 0) {
    throw Error("not enough memory: the model needs {}, and {} is free; {}choose a smaller model",
                format_byte_size(plan.weight_bytes + kWorkingBytes), format_byte_size(free_bytes),
                quantized ? "" : "use --quantization int8, or ");
  }
  if (settings.kv_cache_bytes > spare / plan.replicas) {
    throw Error(
        "not enough memory: --kv-cache-memory is {}, and the weights leave {} for each attention rank",
        format_byte_size(settings.kv_cache_bytes), format_byte_size(spare / plan.replicas));
  }
  if (settings.kv_cache_bytes == 0) settings.kv_cache_bytes = spare / 2 / plan.replicas;
}

}  // namespace

ClusterPlan plan_cluster(const ClusterOptions& options, const Config& config, int cores,
                         std::int64_t free_memory_bytes) {
  const std::unique_ptr<const Architecture> architecture = read_architecture(config);
  ClusterPlan plan{options, architecture->shape()};
  if (const std::vector<std::string> keys = unknown_keys(config); !keys.empty()) {
    log::warning("these keys of config.json mean nothing to this architecture: {}", fmt::join(keys, ", "));
  }
  if (plan.settings.max_model_len > plan.shape.max_positions) {
    throw Error(
        "--max-model-len is {}, but the model has {} positions; --hf-overrides can raise its "
        "max_position_embeddings",
        plan.settings.max_model_len, plan.shape.max_positions);
  }
  const Settings& settings = plan.settings;
  const WeightBytes weights = weigh(*architecture, *settings.model.open_checkpoint(config), settings.numerics,
                                    settings.placement(plan.shape.layers));
  plan.weight_bytes = weights.of_ffn_ranks + plan.replicas * weights.of_attention_rank;
  budget_memory(plan, free_memory_bytes);
  check_window(plan);
  const int attention_cores = plan.replicas * plan.attention_threads;
  const int ffn_cores = plan.settings.ffn_ranks * plan.ffn_threads;
  if (attention_cores + ffn_cores <= cores)
    plan.settings.ffn_cores_per_core = 1.0 * ffn_cores / attention_cores;
  return plan;
}

}  // namespace cleave
