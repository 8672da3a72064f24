#pragma once

#include <cstdint>
#include <string>

#include "gguf/file_set.hpp"

namespace cleave::checkpoint {

/// The values of `general.architecture` that Cleave runs.
enum class GgufArchitecture : std::uint8_t {
  // clang-format off
  deepseek2, deepseek32, deepseek4, glm_dsa, glm5_next, granitemoe, llama, olmoe, qwen35moe, qwen3moe, qwen4exp,
  // clang-format on
};

/// What both the config and the tensors' names depend on.
struct GgufOutline {
  GgufArchitecture architecture;
  std::string prefix;    // of its keys, as "llama."
  int layers = 0;        // without the drafter's, which follow them
  bool has_mtp = false;  // the file has the tensors, and does not merely announce them
};

/// Throws for a file that is not a whole model of a known architecture.
GgufOutline read_outline(const gguf::FileSet& files);

}  // namespace cleave::checkpoint
