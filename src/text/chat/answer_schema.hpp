#pragma once

#include <string_view>

#include "text/chat/chat.hpp"

namespace cleave::chat {

/// Tells the model the schema that its answer must follow, at the end of a user's message. That is the first
/// one since which all answers have followed it. So a chat that keeps its schema keeps its prompt's prefix,
/// and a new schema goes after the whole history.
void declare_answer_schema(const ChatEncoder& encoder, const OrderedJson& schema,
                           std::string_view description, OrderedJson& messages);

}  // namespace cleave::chat
