#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "text/chat/template_capabilities.hpp"

namespace cleave::chat {

/// A conversation in OpenAI's form. Every content is a string, and so are the arguments of every call.
struct Chat {
  OrderedJson messages = OrderedJson::array();
  OrderedJson tools = OrderedJson::array();
  OrderedJson variables = OrderedJson::object();
  jinja::ChatOptions options;
  bool add_special_tokens = false;  // a template writes its own BOS, so this adds one only where it has not
};

/// Appends to a message's content, after `separator` unless that is empty so far.
void add_paragraph(OrderedJson& message, std::string_view separator, std::string_view paragraph);

/// Returns `capabilities`, lowered until all of this chat reaches the prompt, or throws if that cannot be.
/// Templates silently drop messages by role and position, so this renders a probe of the same shape.
TemplateCapabilities capabilities_for(const ChatEncoder& encoder, TemplateCapabilities capabilities,
                                      const Chat& chat);

/// Rewrites what the encoder does not support, according to `capabilities`, and renders the prompt.
std::string render_chat(const ChatEncoder& encoder, const TemplateCapabilities& capabilities, Chat chat);

}  // namespace cleave::chat
