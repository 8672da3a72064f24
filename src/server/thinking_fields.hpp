#pragma once

#include <optional>
#include <string>

#include "server/fields.hpp"
#include "server/served_model.hpp"

namespace cleave::server {

/// Sets the template's `variables` by OpenAI's `reasoning_effort`, DeepSeek's `thinking`, Qwen's
/// `enable_thinking` and OpenRouter's `reasoning`. Refuses what the model cannot do, and contradictions.
void read_thinking_fields(Fields& fields, const ServedModel& model, OrderedJson& variables);

/// For a text completion, which has no reasoning.
void refuse_thinking_fields(Fields& fields);

/// Reads `include_reasoning` and `reasoning.exclude`.
bool read_shows_reasoning(Fields& fields);

/// An assistant's `reasoning_content`, or else its `reasoning`, or else OpenRouter's `reasoning_details`.
std::optional<std::string> read_earlier_reasoning(Fields& message);

}  // namespace cleave::server
