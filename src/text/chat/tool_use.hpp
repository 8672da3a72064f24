#pragma once

#include "base/json.hpp"
#include "text/chat/template_capabilities.hpp"

namespace cleave::chat {

/// Converts OpenAI's tools, tool calls and tool messages to what the encoder supports, and writes the rest
/// into the messages' content. On entry, every content and all arguments are strings.
void adapt_tool_use(const TemplateCapabilities& capabilities, const OrderedJson& tools, OrderedJson& messages,
                    OrderedJson& variables);

}  // namespace cleave::chat
