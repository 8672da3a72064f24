#include "cli/compat/vllm_flags.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/log.hpp"

namespace cleave::compat {
namespace {

using enum Takes;

constexpr auto kIgnoredFlags = std::to_array<IgnoredFlag>({
    {"--api-server-count", value},
    {"--async-scheduling", nothing},
    {"--block-size", value},
    {"--compilation-config", value},
    {"--cudagraph-capture-sizes", values},
    {"--data-parallel-rpc-port", value},
    {"--data-parallel-start-rank", value},
    {"--dbo-decode-token-threshold", value},
    {"--dbo-prefill-token-threshold", value},
    {"--enable-auto-tool-choice", nothing},
    {"--enable-chunked-prefill", nothing},
    {"--enable-dbo", nothing},
    {"--enable-expert-parallel", nothing},
    {"--enable-prompt-tokens-details", nothing},
    {"--gpu-memory-utilization", value},
    {"--kv-cache-dtype", value},
    {"--kv-transfer-config", value},
    {"--max-cudagraph-capture-size", value},
    {"--model-loader-extra-config", value},
    {"--no-async-scheduling", nothing},
    {"--no-enable-chunked-prefill", nothing},
    {"--reasoning-parser", value},
    {"--tokenizer-mode", value},
    {"--tool-call-parser", value},
    {"--trust-remote-code", nothing},
    {"--ubatch-size", value},
    {"--worker-cls", value},
});

void check_worker_class(const std::string& name, planning::HostRole role) {
  const bool is_ffn = role == planning::HostRole::ffn;
  if (name.ends_with(is_ffn ? "AttentionWorker" : "FFNWorker"))
    throw Error("--worker-cls is {}, but the role is {}ffn", name, is_ffn ? "" : "not ");
}

/// Any other mode, such as mistral, has a prompt format of its own.
void check_tokenizer_mode(const std::string& mode) {
  constexpr std::array<std::string_view, 5> kModes = {"auto", "hf", "slow", "deepseek_v32", "deepseek_v4"};
  if (std::ranges::count(kModes, mode) == 0)
    throw Error("--tokenizer-mode {} is not implemented; leave it out to use the model's tokenizer.json",
                mode);
}

void set_local_ranks(int ranks, planning::ClusterOptions& cluster, const HasFlag& has_flag) {
  if (has_flag("--local-ranks") && cluster.local_ranks != ranks)
    throw Error("--data-parallel-size-local conflicts with --local-ranks; leave one of them out");
  if (cluster.role != planning::HostRole::all || cluster.headless) {
    cluster.local_ranks = ranks;
  } else if (ranks != cluster.attention_ranks()) {
    throw Error("--data-parallel-size-local needs --role attention, as other hosts are to join this one");
  }
}

/// vLLM's first data-parallel rank is on the front end's host. Returns false if that is known otherwise, or
/// no other host needs it.
bool use_as_afd_host(const VllmOptions& vllm, const HasFlag& has_flag, planning::ClusterOptions& cluster) {
  const std::optional<AfdConfig>& afd = vllm.additional_config.afd;
  const bool is_alone = cluster.role == planning::HostRole::all && !cluster.headless;
  if (has_flag("--afd-host") || (afd && afd->host) || is_alone) return false;
  cluster.afd_host = vllm.data_parallel_address;
  return true;
}

void log_ignored(const std::vector<std::string>& others, const HasFlag& has_flag, bool serves_api) {
  std::vector<std::string> names;
  for (const IgnoredFlag& flag : kIgnoredFlags) {
    if (has_flag(flag.name)) names.emplace_back(flag.name);
  }
  for (const char* flag : {"--host", "--port", "--served-model-name", "--seed"}) {
    if (!serves_api && has_flag(flag)) names.emplace_back(flag);
  }
  names.insert(names.end(), others.begin(), others.end());
  if (!names.empty()) log::info("these have no effect here: {}", fmt::join(names, ", "));
}

}  // namespace

std::span<const IgnoredFlag> ignored_flags() { return kIgnoredFlags; }

void apply_vllm_options(const VllmOptions& vllm, const HasFlag& has_flag, planning::ClusterOptions& cluster) {
  const AdditionalConfig& config = vllm.additional_config;
  // Cleave has one way to divide a replica among ranks.
  int& shards = cluster.settings.tensor_parallel_size;
  shards *= vllm.context_parallel_size;
  const int given_shards = shards;
  if (config.afd) merge_afd_config(*config.afd, has_flag, cluster);
  if (const std::optional<int> replicas = vllm.local_replicas)
    set_local_ranks(*replicas * (cluster.role == planning::HostRole::ffn ? given_shards : shards), cluster,
                    has_flag);
  std::vector<std::string> ignored = config.ignored_keys;
  if (has_flag("--data-parallel-address") && !use_as_afd_host(vllm, has_flag, cluster))
    ignored.emplace_back("--data-parallel-address");
  check_worker_class(vllm.worker_class, cluster.role);
  check_tokenizer_mode(vllm.tokenizer_mode);
  log_ignored(ignored, has_flag, !cluster.joins());
}

}  // namespace cleave::compat
