#pragma once

#include <functional>
#include <string>

#include "text/chat/chat.hpp"
#include "text/tokenizer/chat_tokenizer.hpp"

// Keeps a client's text from being tokenised as control tokens. Only what the assistant wrote in earlier
// turns may hold them.
namespace cleave::core {

OrderedJson quote_message(const tokenizer::ChatTokenizer& tokenizer, const OrderedJson& message,
                          tokenizer::Quoting quoting);

/// A prompt for `tokenizer.encode`, none of whose control tokens comes from the client's text, whole or in
/// pieces. `render` is called once or twice, with a quoted copy of the chat.
std::string render_quoted(const tokenizer::ChatTokenizer& tokenizer, const chat::Chat& chat,
                          const std::function<std::string(chat::Chat)>& render);

}  // namespace cleave::core
