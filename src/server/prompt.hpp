#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "server/fields.hpp"
#include "server/served_model.hpp"
#include "text/chat/chat.hpp"

namespace cleave::server {

struct Prompt {
  std::vector<TokenId> tokens;
  /// What the client wrote, if that was plain text. It is echoed as written, whatever the tokenizer adds.
  std::optional<std::string> text;
  /// The reply is a text of its own and no continuation, so it loses the space that marks its first word.
  bool opens_turn = false;
  reply::Reasoning reasoning = reply::Reasoning::absent;
};

/// Here and below, tokenizing may stop once the prompt has more than `max_tokens`.
Prompt text_prompt(const ServedModel& model, std::string text, bool add_special_tokens,
                   int max_tokens = kNoLimit);

/// A template writes its own BOS, so `add_special_tokens` adds one only where it has not.
Prompt chat_prompt(const ServedModel& model, const chat::Chat& chat, bool add_special_tokens = false,
                   int max_tokens = kNoLimit);

/// Why the model cannot be given this `reasoning_effort`, in words that follow the option's name.
std::optional<std::string> effort_complaint(const ServedModel& model, std::string_view effort);

/// Adds the effort, and sets whichever switch for thinking is absent, as a template may read only that one.
void set_thinking(const std::optional<std::string>& effort, OrderedJson& variables);

/// Throws if the tokenizer gave an id that the model has no embedding for.
void check_within_vocabulary(const Prompt& prompt, int vocab_size);

}  // namespace cleave::server
