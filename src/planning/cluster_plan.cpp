#include "planning/cluster_plan.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "base/log.hpp"
#include "exchange/wire.hpp"
#include "models/registry.hpp"
#include "planning/memory_budget.hpp"
#include "planning/working_memory.hpp"
#include "ranks/cache_size.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::planning {
namespace {

void check_window(const ClusterPlan& plan) {
  const exchange::wire::Format format = protocol::wire_format(plan.settings.numerics, plan.shape.hidden_size);
  for (const ExpertLayer& layer : plan.shape.layers) {
    const std::int64_t least =
        transport::window_bytes_for(exchange::wire::slot_bytes_for(format, layer.all_routes_per_token()));
    if (plan.settings.ffn_ranks > 0 && !layer.stays_on_attention && plan.window_bytes < least) {
      throw Error("--window-size is {} bytes, but one token of this model needs {}", plan.window_bytes,
                  least);
    }
  }
}

void check_tensor_parallel_size(int size, const ModelShape& shape) {
  if (size > shape.heads)
    throw Error("--tensor-parallel-size is {}, but this model has only {} heads", size, shape.heads);
}

void check_expert_replicas(const Settings& settings) {
  if (settings.expert_copies <= std::max(settings.ffn_ranks, 1)) return;
  throw Error("--expert-replicas is {0}, which needs at least {0} FFN ranks, and --ffn-ranks is {1}",
              settings.expert_copies, settings.ffn_ranks);
}

void check_local_ranks(const ClusterOptions& options) {
  if (!options.local_ranks) return;
  if (options.role == HostRole::all) throw Error("--local-ranks needs --role attention or --role ffn");
  if (*options.local_ranks > options.attention_ranks()) {
    throw Error(
        "--local-ranks is {}, but --data-parallel-size and --tensor-parallel-size make only {} attention "
        "ranks",
        *options.local_ranks, options.attention_ranks());
  }
}

void check_fabric(const ClusterOptions& options) {
  if (!options.has_fabric()) return;
  if (!options.is_on_gpu(protocol::Role::attention) || !options.is_on_gpu(protocol::Role::ffn))
    throw Error("--transport nvshmem needs both roles on GPUs; use --device cuda, or --transport auto");
  if (options.settings.ffn_ranks == 0)
    throw Error("--transport nvshmem has nothing to carry with --ffn-ranks 0");
}

/// Two processes on one GPU take turns, and send their rows through the host. Colocating them is faster, and
/// never needs more memory.
void colocate_on_lone_gpu(ClusterPlan& plan) {
  const bool is_alone = plan.gpus.size() == 1 && plan.attention_ranks() == 1 && !plan.listens();
  if (is_alone && plan.device == DeviceKind::cuda && !plan.asks_for_ffn_ranks) plan.settings.ffn_ranks = 0;
}

/// A projection follows one rank's time, so that rank must run the whole step.
void colocate_for_projection(ClusterPlan& plan) {
  if (plan.settings.projected_threads == 0) return;
  if (!plan.asks_for_ffn_ranks) plan.settings.ffn_ranks = 0;
  if (plan.settings.ffn_ranks > 0 || plan.attention_ranks() > 1 || plan.uses_gpus()) {
    throw Error(
        "--project-threads runs the whole model in one rank on the CPU; leave out the flags that ask for "
        "FFN ranks, more attention ranks or a GPU");
  }
}

/// A GPU's windows take their whole size at once, so they are no larger than one step could fill.
void fit_window_to_gpus(ClusterPlan& plan) {
  if (!plan.uses_gpus()) return;
  int routes = 1;
  for (const ExpertLayer& layer : plan.shape.layers) routes = std::max(routes, layer.all_routes_per_token());
  const std::int64_t tokens = step_tokens(plan.settings, plan.shape);
  const exchange::wire::Format format = protocol::wire_format(plan.settings.numerics, plan.shape.hidden_size);
  plan.window_bytes =
      std::min({plan.window_bytes, transport::FabricMember::kMaxWindowBytes,
                transport::window_bytes_for(exchange::wire::slot_bytes_for(format, routes * tokens))});
}

/// A first check, as if all the GPUs were one and each rank had one thread. Deployment knows the hosts, and
/// checks again.
Settings fit_own_memory(const ClusterPlan& plan, std::int64_t free_memory_bytes) {
  using protocol::Role;
  MemoryNeed ram{free_memory_bytes, kFrontEndBytes};
  MemoryNeed gpus{.is_gpu = true, .place = plan.gpus.size() > 1 ? " on the GPUs" : " on the GPU"};
  for (const GpuFacts& gpu : plan.gpus) gpus.free_bytes += gpu.free_bytes;
  const auto add_rank = [&](Role role, int partition, std::int64_t weight_bytes) {
    (plan.is_on_gpu(role) ? gpus : ram).add_rank(role, partition, weight_bytes);
    ram.fixed_bytes += process_bytes(1);
  };
  for (int partition = 0; partition < plan.own_ranks(Role::ffn); ++partition)
    add_rank(Role::ffn, partition, plan.weights.of_ffn_rank[partition]);
  for (int rank = 0; rank < plan.own_ranks(Role::attention); ++rank) {
    const int shard = rank % plan.settings.tensor_parallel_size;
    add_rank(Role::attention, shard, plan.weights.of_shard[shard]);
    for (int partition = 0; partition < plan.settings.ffn_ranks && !plan.has_fabric(); ++partition)
      ram.links.push_back(partition);
  }

  std::vector needs = {ram};
  if (gpus.fixed_bytes > 0) needs.push_back(gpus);
  Settings settings = plan.settings;
  fit_to_memory(plan, {plan.shape.layers, settings.placement_options()}, needs, settings);
  return settings;
}

/// A GPU widens what it has no kernels for. That is a small price for attention or a dense MLP, but routed
/// experts are most of a model, and would take several times their memory.
void check_cpu_only_experts(const ClusterPlan& plan, const ModelShape& shape, WeightEncoding encoding) {
  const bool is_routed = std::ranges::any_of(
      shape.layers, [](const ExpertLayer& layer) { return layer.routes_per_token < layer.experts; });
  const bool is_colocated = plan.settings.ffn_ranks == 0;
  if (is_routed && plan.is_on_gpu(is_colocated ? protocol::Role::attention : protocol::Role::ffn)) {
    throw Error(
        "this checkpoint has experts in {}, which has no CUDA kernel; keep them on CPUs with --ffn-device "
        "cpu{}",
        name_of(encoding), is_colocated ? " --ffn-ranks 1" : "");
  }
  if (plan.gpu_expert_bytes.value_or(0) > 0) {
    throw Error(
        "--gpu-expert-memory would put experts on a GPU, but this checkpoint has some in {}, which has no "
        "CUDA kernel; leave the flag out, and they stay on CPUs",
        name_of(encoding));
  }
}

/// The weights' sizes on the devices that the plan gives their ranks.
models::WeightBytes measure_on_devices(const ClusterPlan& plan, const models::Architecture& architecture,
                                       const ModelShape& shape, const checkpoint::Checkpoint& checkpoint) {
  const Settings& settings = plan.settings;
  models::WeightBytes weights = models::measure_weights(
      architecture, checkpoint, settings.numerics, {shape.layers, settings.placement_options()},
      settings.shard(), {plan.is_on_gpu(protocol::Role::attention), plan.is_on_gpu(protocol::Role::ffn)});
  if (weights.cpu_only_experts) check_cpu_only_experts(plan, shape, *weights.cpu_only_experts);
  return weights;
}

void leave_out_cpu_only_residents(ClusterPlan& plan) {
  const std::optional<WeightEncoding> encoding = plan.weights.cpu_only_experts;
  if (!encoding || !plan.has_resident_experts()) return;
  log::info("no experts are resident on the GPU, as {} has no CUDA kernel", name_of(*encoding));
  plan.gpu_expert_bytes = 0;
}

/// Throws unless the checkpoint has a drafter that can be loaded, of the kind that was asked for, if any was.
void add_drafter(ClusterPlan& plan, const checkpoint::Config& config,
                 const checkpoint::Checkpoint& checkpoint) {
  Settings settings = plan.settings;
  settings.speculation.loads_drafter = true;
  const auto architecture = models::read_architecture(config, settings.speculation);
  ModelShape shape = architecture->shape(settings.shard());
  if (!shape.drafter && !settings.speculation.method) return;
  if (!shape.drafter) throw Error("this model has no drafter of its own");
  if (!settings.speculation.allows(shape.drafter->kind))
    throw Error("this model's own drafter is {}", name_of(shape.drafter->kind));
  models::WeightBytes weights = measure_on_devices(plan, *architecture, shape, checkpoint);
  plan.without_drafter.emplace(std::exchange(plan.shape, std::move(shape)),
                               std::exchange(plan.weights, std::move(weights)));
  plan.settings = settings;
}

void try_drafter(ClusterPlan& plan, const checkpoint::Config& config,
                 const checkpoint::Checkpoint& checkpoint) {
  const SpeculationOptions options = plan.settings.speculation;
  if (!options.is_on || options.method == DrafterKind::ngram) return;
  try {
    add_drafter(plan, config, checkpoint);
  } catch (const Error& error) {
    if (options.method)
      throw Error("--speculative-config asks for {}, but {}", name_of(*options.method), error.what());
    log::info("the checkpoint's drafter is left out: {}", error.what());
  }
}

int longest_context(const ModelShape& shape, const Settings& settings) {
  return ranks::size_cache(shape, shape.cache.unpadded_page_bytes(settings.numerics.dtype), settings)
      .max_model_len;
}

/// Throws if the drafter makes the step smaller, halves the cache, or shortens a context that was whole.
void check_room_beside_drafter(const ModelShape& shape, const Settings& with, const ModelShape& shape_without,
                               const Settings& without) {
  const int context = longest_context(shape_without, without);
  const int least_context = context < shape.max_positions ? context / 2 : context;
  if (with.batch.tokens < without.batch.tokens || with.kv_cache_bytes < without.kv_cache_bytes / 2 ||
      longest_context(shape, with) < least_context)
    throw Error("it would leave too little memory for the steps and the KV cache");
}

}  // namespace

void ClusterPlan::drop_drafter() {
  if (without_drafter) std::tie(shape, weights) = *without_drafter;
  without_drafter.reset();
  settings.speculation.loads_drafter = false;
}

Settings fit_with_drafter(ClusterPlan& plan, const std::function<Settings()>& fit) {
  if (!plan.without_drafter || plan.settings.speculation.method) return fit();
  const ClusterPlan whole = plan;
  plan.drop_drafter();
  const Settings without = fit();
  const ModelShape shape_without = plan.shape;
  try {
    plan = whole;
    Settings with = fit();
    check_room_beside_drafter(plan.shape, with, shape_without, without);
    return with;
  } catch (const Error& error) {
    plan.drop_drafter();
    log::info("the checkpoint's drafter of {} is left out, as it does not fit: {}",
              format_byte_size(whole.weight_bytes() - plan.weight_bytes()), error.what());
  }
  return fit();
}

transport::tcp::Address ClusterOptions::rendezvous() const {
  constexpr int kUsualPort = 1239;
  try {
    return transport::tcp::resolve(afd_host,
                                   afd_port.value_or(role == HostRole::all && !headless ? 0 : kUsualPort));
  } catch (const Error& error) {
    throw Error("--afd-host: {}", error.what());
  }
}

void check_resident_experts(const ClusterOptions& options) {
  if (options.gpu_expert_bytes.value_or(0) == 0 || options.has_resident_experts()) return;
  throw Error(
      "--gpu-expert-memory needs attention on a GPU and FFN ranks on CPUs; use --device cuda --ffn-device "
      "cpu, or leave it out");
}

ClusterPlan plan_cluster(const ClusterOptions& options, const checkpoint::Config& config,
                         std::int64_t free_memory_bytes) {
  check_local_ranks(options);
  check_fabric(options);
  check_resident_experts(options);
  check_expert_replicas(options.settings);
  const std::unique_ptr<const models::Architecture> architecture =
      models::read_architecture(config, options.settings.speculation);
  const int shards = options.settings.tensor_parallel_size;
  check_tensor_parallel_size(shards, architecture->shape());
  ClusterPlan plan{options, architecture->shape(options.settings.shard())};
  if (const std::vector<std::string> keys = models::unknown_keys(config); !keys.empty()) {
    log::warning("these keys of the config mean nothing to this architecture: {}", fmt::join(keys, ", "));
  }
  if (plan.settings.max_model_len > plan.shape.max_positions) {
    throw Error(
        "--max-model-len is {}, but the model has {} positions; --hf-overrides can raise its "
        "max_position_embeddings",
        plan.settings.max_model_len, plan.shape.max_positions);
  }
  colocate_on_lone_gpu(plan);
  colocate_for_projection(plan);
  const Settings& settings = plan.settings;
  const std::unique_ptr<checkpoint::Checkpoint> checkpoint = settings.model.open_checkpoint(config);
  plan.weights = measure_on_devices(plan, *architecture, plan.shape, *checkpoint);
  try_drafter(plan, config, *checkpoint);
  leave_out_cpu_only_residents(plan);
  fit_window_to_gpus(plan);
  fit_with_drafter(plan, [&] { return fit_own_memory(plan, free_memory_bytes); });
  check_window(plan);
  return plan;
}

}  // namespace cleave::planning
