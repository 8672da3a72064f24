#pragma once

#include "base/json.hpp"
#include "text/chat/template_capabilities.hpp"

namespace cleave::chat {

/// Puts OpenAI's tools, calls and tool messages into the form that the model's encoder takes, and writes into
/// the messages' content whatever it would leave out. Every content is a string, and so are all arguments.
void adapt_tool_use(const TemplateCapabilities& capabilities, const OrderedJson& tools, OrderedJson& messages,
                    OrderedJson& variables);

}  // namespace cleave::chat
