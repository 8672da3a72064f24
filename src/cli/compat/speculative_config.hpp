#pragma once

#include <string>

#include "base/drafts.hpp"

namespace cleave::compat {

/// Reads vLLM's --speculative-config into `options`. It refuses a key that asks for what Cleave lacks.
void read_speculative_config(const std::string& text, SpeculationOptions& options);

}  // namespace cleave::compat
