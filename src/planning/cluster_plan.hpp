#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/byte_size.hpp"
#include "models/weight_sizes.hpp"
#include "protocol/host_messages.hpp"
#include "transport/tcp.hpp"

namespace cleave::planning {

using models::ModelShape;
using placement::ExpertLayer;
using placement::Placement;
using protocol::Settings;

/// Which ranks a command starts on its own machine.
enum class HostRole { all, attention, ffn };
enum class TransportChoice { automatic, shm, tls, ucx, nvshmem };
enum class DeviceKind { cpu, cuda };

/// What the flags ask of the cluster.
struct ClusterOptions {
  static constexpr const char* kLoopback = "127.0.0.1";

  Settings settings;
  std::string revision = "main";  // of the model on the hub
  int replicas = 1;               // on all machines together
  HostRole role = HostRole::all;
  bool headless = false;           // the front end is elsewhere
  std::optional<int> local_ranks;  // of `role`, on this machine
  int local_ffn_ranks = 0;         // beside its attention ranks
  std::optional<int> first_shard;  // of the attention ranks of a host that joins
  bool is_persistent = false;      // a host that joins outlasts the front end
  protocol::WeightCacheOptions weight_cache;
  std::string afd_host = kLoopback;
  std::optional<int> afd_port;
  TransportChoice transport = TransportChoice::automatic;
  DeviceKind device = DeviceKind::cpu;
  std::optional<DeviceKind> ffn_device;  // by default, the same
  bool asks_for_ffn_ranks = false;       // a flag says how many there are, or how they work
  std::vector<GpuFacts> gpus;            // of this machine, if ranks here need any
  std::int64_t expert_memory_bytes = 0;  // of each FFN rank here; 0 is no limit
  /// For the resident experts of each attention rank; by default, what the KV cache leaves.
  std::optional<std::int64_t> gpu_expert_bytes;
  int attention_threads = 0;  // 0 is the cores that a rank may use
  int ffn_threads = 0;
  std::int64_t window_bytes = kGiB;
  bool is_step_given = false;  // otherwise `settings.batch.tokens` is lowered until it fits in memory
  bool is_speculation_given = false;
  double startup_timeout_seconds = 3600;
  double rank_timeout_seconds = 10;
  double recovery_timeout_seconds = 300;
  int max_restarts = 8;  // of one rank, in a row
  std::optional<std::string> trace_file;

  int attention_ranks() const { return replicas * settings.tensor_parallel_size; }
  bool is_on_gpu(protocol::Role side) const {
    return (side == protocol::Role::ffn ? ffn_device.value_or(device) : device) == DeviceKind::cuda;
  }
  bool uses_gpus() const { return is_on_gpu(protocol::Role::attention) || is_on_gpu(protocol::Role::ffn); }
  /// With FFN ranks on GPUs there are none: those are as fast, and residents would only take time from
  /// attention.
  bool has_resident_experts() const {
    return is_on_gpu(protocol::Role::attention) && !is_on_gpu(protocol::Role::ffn) &&
           settings.ffn_ranks > 0 && gpu_expert_bytes != 0;
  }
  /// How many ranks of a role the front end starts itself.
  int own_ranks(protocol::Role side) const {
    if (side == protocol::Role::attention) return local_ranks.value_or(attention_ranks());
    return role == HostRole::all ? settings.ffn_ranks : local_ffn_ranks;
  }
  bool has_fabric() const { return transport == TransportChoice::nvshmem; }
  /// Whether ranks on one machine are linked by shared memory.
  bool may_share_memory() const {
    return transport == TransportChoice::automatic || transport == TransportChoice::shm;
  }
  /// This command has no front end, and joins one with its ranks.
  bool joins() const { return role == HostRole::ffn || headless; }
  /// A front end that has all the ranks itself opens no port unless it is given one.
  bool listens() const { return role == HostRole::attention || afd_port || afd_host != kLoopback; }
  transport::tcp::Address rendezvous() const;
};

/// Options that have been checked against the model.
struct ClusterPlan : ClusterOptions {
  ModelShape shape;
  models::WeightBytes weights;
  /// Set while the checkpoint's drafter is part of the two above.
  std::optional<std::pair<ModelShape, models::WeightBytes>> without_drafter;

  void drop_drafter();
  /// Over all ranks.
  std::int64_t weight_bytes() const { return weights.of_ffn_ranks + replicas * weights.of_replica(); }
};

/// Returns `fit()`, which sizes the plan's step and cache, or throws. But first it drops the checkpoint's
/// drafter, unless that was asked for, if it does not fit or would take too much from those.
Settings fit_with_drafter(ClusterPlan& plan, const std::function<Settings()>& fit);

/// Reads only the config and the tensors' headers, so that what cannot work is refused before any rank
/// starts or any host is waited for.
ClusterPlan plan_cluster(const ClusterOptions& options, const checkpoint::Config& config,
                         std::int64_t free_memory_bytes);

/// Throws if --gpu-expert-memory asks for resident experts where there can be none.
void check_resident_experts(const ClusterOptions& options);

}  // namespace cleave::planning
