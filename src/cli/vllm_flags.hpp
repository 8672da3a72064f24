#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/afd_layout.hpp"
#include "cli/flag_kinds.hpp"

// What lets the command lines of vLLM's afd-plugin start Cleave.
namespace cleave::cli {

struct VllmOptions {
  AdditionalConfig additional_config;
  std::string worker_class;
  std::string tokenizer_mode = "auto";
  std::optional<std::int64_t> seed;
};

void add_vllm_options(CLI::App& app, VllmOptions& vllm);
/// After parsing: applies the config, and logs what has no effect. Throws a CLI::ValidationError for a
/// conflict.
void apply_vllm_options(const CLI::App& app, const VllmOptions& vllm, planning::ClusterOptions& cluster);

}  // namespace cleave::cli
