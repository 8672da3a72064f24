#pragma once

#include <functional>
#include <vector>

#include "server/fields.hpp"
#include "server/prompt.hpp"
#include "server/tool_fields.hpp"

namespace cleave::server {

/// Reads `prompt`: a text, a list of token ids, or a list of either. A text of more than `max_tokens` may be
/// cut just past that. `check` may refuse each prompt before the next is read.
std::vector<Prompt> read_prompts(Fields& fields, const ServedModel& model, int vocab_size, int max_tokens,
                                 const std::function<void(const Prompt&)>& check);

/// Reads `prompt` where it can only be one text.
Prompt read_text_prompt(Fields& fields, const ServedModel& model);

/// Reads `messages` and the options for the chat template.
Prompt read_chat_prompt(Fields& fields, const ServedModel& model, const ToolChoice& tools,
                        int max_tokens = kNoLimit);

}  // namespace cleave::server
