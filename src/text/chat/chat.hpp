#pragma once

#include <string>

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
};

/// The habits by which all of this chat reaches the prompt. Templates drop messages without a word, by their
/// role and their place, so this tries the chat's outline. Throws if a message is lost whatever is done.
TemplateCapabilities capabilities_for(const ChatEncoder& encoder, TemplateCapabilities capabilities,
                                      const Chat& chat);

/// Puts the chat into the form that the encoder takes, and renders it.
std::string render_chat(const ChatEncoder& encoder, const TemplateCapabilities& capabilities, Chat chat);

}  // namespace cleave::chat
