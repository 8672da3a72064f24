#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "server/core/fields.hpp"
#include "server/core/reply_grammar.hpp"
#include "server/core/served_model.hpp"
#include "text/chat/chat.hpp"

namespace cleave::core {

struct Prompt {
  std::vector<TokenId> tokens;
  /// What the client wrote, if that was plain text. It is echoed as written, whatever the tokenizer adds.
  std::optional<std::string> text;
  /// The reply starts a new message, so the space that a tokenizer puts before the first word is dropped.
  bool opens_turn = false;
  reply::Reasoning reasoning = reply::Reasoning::absent;
  int preamble_tokens = 0;  // as in GenerationRequest
};

/// The prompt of a chat whose reply must have the format `answer`. It needs no engine, so it also serves to
/// count tokens. Tokenising may stop once the prompt has more than `max_tokens`.
Prompt chat_prompt(const ServedModel& model, const chat::Chat& chat,
                   const std::optional<AnswerFormat>& answer = {}, int max_tokens = kNoLimit);

/// All that decides a chat's prompt and the form of its reply.
struct ChatRequest {
  chat::Chat chat;  // its `tools` are what the model is shown of `tools.declared`
  ToolChoice tools;
  std::optional<AnswerFormat> answer;

  /// Its `chat_prompt`. A failure is a 400 for `param`, the field that holds the conversation.
  Prompt prompt(const ServedModel& model, std::string_view param, int max_tokens = kNoLimit) const;
};

/// Sets both switches for thinking as a template's variables ask, since it may read only one.
void set_thinking(OrderedJson& variables);

/// Throws if the tokenizer gave an id that the model has no embedding for.
void check_within_vocabulary(const Prompt& prompt, int vocab_size);

}  // namespace cleave::core
