#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/compat/afd_config.hpp"

namespace cleave::compat {
namespace {

class Merger {
 public:
  Merger(const AfdConfig& config, const HasFlag& has_flag, planning::ClusterOptions& cluster)
      : config_(config), has_flag_(has_flag), cluster_(cluster), settings_(cluster.settings) {}

  void merge_role() {
    if (!has_flag_("--role")) cluster_.role = planning::HostRole::attention;
    set("--role", cluster_.role, config_.role, "role");
    set("--afd-host", cluster_.afd_host, config_.host, "host");
    set("--afd-port", cluster_.afd_port, config_.port, "port");
    set("--startup-timeout", cluster_.startup_timeout_seconds, config_.timeout_seconds,
        "afd_process_group_timeout_s");
    if (!config_.is_async &&
        config_.host.value_or(planning::ClusterOptions::kLoopback) != planning::ClusterOptions::kLoopback)
      log::info(
          "afd.host must be the attention role's address, although this connector takes the FFN role's");
  }

  void merge_ranks() {
    set("--ffn-ranks", settings_.ffn_ranks, config_.ffn_ranks, "num_ffn_ranks");
    const bool sizes_count_ffn_ranks = cluster_.role == planning::HostRole::ffn;
    if (sizes_count_ffn_ranks) take_sizes_as_ffn_ranks();
    const auto is_fixed = [&](const char* flag) { return !sizes_count_ffn_ranks && has_flag_(flag); };

    int& shards = settings_.tensor_parallel_size;
    if (is_fixed("--tensor-parallel-size") && config_.ranks_per_replica.value_or(shards) != shards)
      throw conflict("--tensor-parallel-size", "attn_ranks_per_dp");
    shards = config_.ranks_per_replica.value_or(shards);

    const int ranks = config_.attention_ranks.value_or(cluster_.replicas * shards);
    if (ranks % shards != 0) {
      throw Error("afd.num_attention_ranks is {}, which is no multiple of a replica's {} ranks", ranks,
                  shards);
    }
    if (is_fixed("--data-parallel-size") && cluster_.replicas * shards != ranks) {
      throw Error("afd.num_attention_ranks is {}, but --data-parallel-size {} with {} in a replica makes {}",
                  ranks, cluster_.replicas, shards, cluster_.replicas * shards);
    }
    cluster_.replicas = ranks / shards;
    if (std::max({cluster_.replicas, shards, settings_.ffn_ranks}) > protocol::kMaxRanksPerRole)
      throw Error("there may be at most {} replicas, ranks in a replica, or FFN ranks",
                  protocol::kMaxRanksPerRole);
  }

  void merge_exchange() {
    using enum scheduler::MicroBatchSplit;
    set("--wire-quant", settings_.numerics.int8_wire, config_.int8_wire, "dynamicQuant");
    set("--window-size", cluster_.window_bytes, config_.window_bytes, "hccl_buffer_size");
    set("--stages", settings_.ubatches, config_.ubatches, "async_moe_ubatching");
    if (config_.ubatches == 2 && !has_flag_("--stage-split")) settings_.ubatch_split = request;
    set("--stage-split", settings_.ubatch_split, config_.ubatch_split, "async_moe_split");
    if (config_.ubatches == 2 && config_.ubatch_split == token && config_.token_split_needs_tp &&
        settings_.tensor_parallel_size == 1 && cluster_.role != planning::HostRole::ffn) {
      throw Error(
          "async_moe_split is token, which needs attn_ranks_per_dp above 1; --stage-split token in its place "
          "does not");
    }
  }

 private:
  /// In vLLM, each role's parallel sizes count its own ranks.
  void take_sizes_as_ffn_ranks() {
    const int ranks = std::exchange(cluster_.replicas, 1) * std::exchange(settings_.tensor_parallel_size, 1);
    if (!has_flag_("--data-parallel-size")) return;
    if ((config_.ffn_ranks || has_flag_("--ffn-ranks")) && ranks != settings_.ffn_ranks) {
      throw Error(
          "the FFN role's --data-parallel-size and --tensor-parallel-size make {} ranks, but {} is {}; to "
          "start only some of them here, use --local-ranks",
          ranks, config_.ffn_ranks ? "afd.num_ffn_ranks" : "--ffn-ranks", settings_.ffn_ranks);
    }
    settings_.ffn_ranks = ranks;
    cluster_.local_ranks = cluster_.local_ranks.value_or(ranks);
  }

  /// Sets `option` to the value of `key`, if the config has one. `flag` must agree with it or be absent.
  template <typename Option, typename Value>
  void set(const char* flag, Option& option, const std::optional<Value>& value, const char* key) const {
    if (!value) return;
    if (has_flag_(flag) && option != *value) throw conflict(flag, key);
    option = Value(*value);
  }

  static Error conflict(const char* flag, const char* key) {
    return Error("{} in --additional-config conflicts with {}; leave one of them out", key, flag);
  }

  const AfdConfig& config_;
  const HasFlag& has_flag_;
  planning::ClusterOptions& cluster_;
  protocol::Settings& settings_;
};

}  // namespace

void merge_afd_config(const AfdConfig& config, const HasFlag& has_flag, planning::ClusterOptions& cluster) {
  Merger merger(config, has_flag, cluster);
  merger.merge_role();
  merger.merge_ranks();
  merger.merge_exchange();
}

}  // namespace cleave::compat
