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
    {"--block-size", value},
    {"--compilation-config", value},
    {"--cudagraph-capture-sizes", values},
    {"--enable-auto-tool-choice", nothing},
    {"--enable-chunked-prefill", nothing},
    {"--enable-expert-parallel", nothing},
    {"--enable-prompt-tokens-details", nothing},
    {"--gpu-memory-utilization", value},
    {"--kv-cache-dtype", value},
    {"--max-cudagraph-capture-size", value},
    {"--model-loader-extra-config", value},
    {"--reasoning-parser", value},
    {"--tokenizer-mode", value},
    {"--tool-call-parser", value},
    {"--trust-remote-code", nothing},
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

void log_ignored(const AdditionalConfig& config, const HasFlag& has_flag, bool serves_api) {
  std::vector<std::string> names;
  for (const IgnoredFlag& flag : kIgnoredFlags) {
    if (has_flag(flag.name)) names.emplace_back(flag.name);
  }
  for (const char* flag : {"--host", "--port", "--served-model-name", "--seed"}) {
    if (!serves_api && has_flag(flag)) names.emplace_back(flag);
  }
  names.insert(names.end(), config.ignored_keys.begin(), config.ignored_keys.end());
  if (!names.empty()) log::info("these have no effect here: {}", fmt::join(names, ", "));
}

}  // namespace

std::span<const IgnoredFlag> ignored_flags() { return kIgnoredFlags; }

void apply_vllm_options(const VllmOptions& vllm, const HasFlag& has_flag, planning::ClusterOptions& cluster) {
  const AdditionalConfig& config = vllm.additional_config;
  if (config.afd) merge_afd_config(*config.afd, has_flag, cluster);
  check_worker_class(vllm.worker_class, cluster.role);
  check_tokenizer_mode(vllm.tokenizer_mode);
  log_ignored(config, has_flag, !cluster.joins());
}

}  // namespace cleave::compat
