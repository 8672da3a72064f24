#include "cli/vllm_flags.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include <fmt/format.h>

#include "base/log.hpp"

namespace cleave::cli {
namespace {

/// A flag that tunes something that Cleave lacks or always does.
struct IdleFlag {
  enum class Takes : std::uint8_t { nothing, value, values };

  const char* name;
  Takes takes;
};

using enum IdleFlag::Takes;

constexpr auto kIdleFlags = std::to_array<IdleFlag>({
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

/// Any other mode, such as mistral, writes its prompts in a way of its own.
void check_tokenizer_mode(const std::string& mode) {
  constexpr std::array<std::string_view, 5> kModes = {"auto", "hf", "slow", "deepseek_v32", "deepseek_v4"};
  if (std::ranges::count(kModes, mode) == 0)
    throw Error("--tokenizer-mode {} is not implemented; leave it out to use the model's tokenizer.json",
                mode);
}

void log_what_is_idle(const AdditionalConfig& config, const HasFlag& has_flag, bool serves_api) {
  std::vector<std::string> names;
  for (const IdleFlag& flag : kIdleFlags) {
    if (has_flag(flag.name)) names.emplace_back(flag.name);
  }
  for (const char* flag : {"--host", "--port", "--served-model-name", "--seed"}) {
    if (!serves_api && has_flag(flag)) names.emplace_back(flag);
  }
  names.insert(names.end(), config.idle_keys.begin(), config.idle_keys.end());
  if (!names.empty()) log::info("these have no effect here: {}", fmt::join(names, ", "));
}

}  // namespace

void add_vllm_options(CLI::App& app, VllmOptions& vllm) {
  add_parsed(app, "--additional-config", "JSON", R"(afd-plugin's settings, as {"afd": {...}})",
             [&](const std::string& text) { vllm.additional_config = read_additional_config(text); });
  app.add_option("--seed", vllm.seed, "Seeds the requests that have no seed of their own");
  for (const auto& [name, takes] : kIdleFlags) {
    CLI::Option* option = takes == nothing ? app.add_flag(name) : app.add_option(name);
    option->group("");  // hidden from the help
    if (takes == values) option->allow_extra_args();
  }
  app.get_option("--worker-cls")->each([&](const std::string& name) { vllm.worker_class = name; });
  app.get_option("--tokenizer-mode")->each([&](const std::string& mode) { vllm.tokenizer_mode = mode; });
}

void apply_vllm_options(const CLI::App& app, const VllmOptions& vllm, planning::ClusterOptions& cluster) {
  const HasFlag has_flag = [&](const std::string& name) {
    const CLI::Option* option = app.get_option_no_throw(name);
    return option != nullptr && option->count() > 0;
  };
  const AdditionalConfig& config = vllm.additional_config;
  try {
    if (config.afd) apply_afd_config(*config.afd, has_flag, cluster);
    check_worker_class(vllm.worker_class, cluster.role);
    check_tokenizer_mode(vllm.tokenizer_mode);
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
  log_what_is_idle(config, has_flag, !cluster.joins());
}

}  // namespace cleave::cli
