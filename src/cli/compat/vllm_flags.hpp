#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "cli/compat/afd_config.hpp"

// Lets command lines that were written for vLLM and its afd-plugin start Cleave.
namespace cleave::compat {

enum class Takes : std::uint8_t { nothing, value, values };

/// A vLLM flag that is accepted and has no effect, as it tunes something that Cleave lacks or always does.
struct IgnoredFlag {
  const char* name;
  Takes takes;
};

std::span<const IgnoredFlag> ignored_flags();

struct VllmOptions {
  AdditionalConfig additional_config;
  std::string worker_class;
  std::string tokenizer_mode = "auto";
  std::optional<std::int64_t> seed;
  std::string data_parallel_address;
  std::optional<int> local_replicas;  // --data-parallel-size-local
  int context_parallel_size = 1;
};

/// Merges the `afd` config into `cluster`, and logs what has no effect. Throws an Error for a conflict.
void apply_vllm_options(const VllmOptions& vllm, const HasFlag& has_flag, planning::ClusterOptions& cluster);

}  // namespace cleave::compat
