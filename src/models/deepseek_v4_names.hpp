#pragma once

#include <string>

#include "checkpoint/checkpoint.hpp"

namespace cleave::models {

/// From the name of one of transformers' modules to this checkpoint's: DeepSeek's own, the mixture that
/// `save_pretrained` writes, or the module's.
std::string spell_deepseek_v4(const checkpoint::Checkpoint& checkpoint, std::string name);

}  // namespace cleave::models
