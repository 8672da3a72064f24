#pragma once

#include <span>
#include <string>

#include "cli/afd_layout.hpp"

// What lets the command lines of vLLM's afd-plugin start Cleave.
namespace cleave {

/// A flag that tunes something that Cleave lacks or always does.
struct IdleFlag {
  enum class Takes : std::uint8_t { nothing, value, values };

  const char* name;
  Takes takes;
};

std::span<const IdleFlag> idle_vllm_flags();

struct VllmOptions {
  AdditionalConfig additional_config;
  std::string worker_class;
};

/// Once all flags have been read: applies the config, and logs what has no effect.
void apply_vllm_options(const VllmOptions& options, const HasFlag& has_flag, ClusterOptions& cluster);

}  // namespace cleave
