#include "server/core/prompt.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "server/core/chat_quoting.hpp"
#include "text/chat/thinking.hpp"

namespace cleave::core {
namespace {

bool repeats_bos(const tokenizer::Tokenizer& tokenizer, const std::vector<TokenId>& ids) {
  const std::vector<TokenId> added = tokenizer.encode("", /*add_special_tokens=*/true);
  return !added.empty() && ids.size() >= 2 && ids[0] == added[0] && ids[1] == added[0];
}

void add_defaults(const OrderedJson& defaults, OrderedJson& variables) {
  const bool asks_to_think = chat::wants_thinking(variables).value_or(false);
  for (const auto& [name, value] : defaults.items()) {
    const bool is_overruled = asks_to_think && name == "reasoning_effort" && value == "none";
    if (!is_overruled && variables[name].is_null()) variables[name] = value;
  }
  set_thinking(variables);
}

/// The text with which the prompt ends if it continues the last message.
std::string continued_text(const tokenizer::ChatTokenizer& tokenizer, const chat::Chat& chat) {
  if (!chat.options.continue_final_message) return "";
  const OrderedJson last = quote_message(tokenizer, chat.messages.back(), tokenizer::Quoting::tokens);
  const std::string content = last.value("content", "");
  return content.empty() ? last.value("reasoning_content", "") : content;
}

}  // namespace

Prompt chat_prompt(const ServedModel& model, const chat::Chat& chat,
                   const std::optional<AnswerFormat>& /*answer*/, int max_tokens) {
  const tokenizer::Tokenizer& tokenizer = model.require_tokenizer();
  const chat::ChatEncoder& encoder = model.require_chat_encoder();
  const tokenizer::ChatTokenizer& chat_tokenizer = model.require_chat_tokenizer();
  std::optional<chat::TemplateCapabilities> capabilities;
  const std::string text = render_quoted(chat_tokenizer, chat, [&](chat::Chat quoted) {
    // These are the operator's, so they are not quoted.
    if (model.template_defaults) add_defaults(*model.template_defaults, quoted.variables);
    if (!capabilities) capabilities = chat::capabilities_for(encoder, model.template_capabilities, quoted);
    return chat::render_chat(encoder, *capabilities, std::move(quoted));
  });
  // One more, as a second BOS is taken off again.
  std::vector<TokenId> ids =
      chat_tokenizer.encode(text, chat.add_special_tokens, std::min(max_tokens, kNoLimit - 1) + 1);
  if (chat.add_special_tokens && repeats_bos(tokenizer, ids)) ids.erase(ids.begin());
  const bool has_think_tokens = tokenizer.find(reply::kEndThink).has_value();
  return {.tokens = std::move(ids),
          .opens_turn = !chat.options.continue_final_message,
          .reasoning = chat::reasoning_after(text, continued_text(chat_tokenizer, chat), has_think_tokens)};
}

void set_thinking(OrderedJson& variables) {
  const std::optional<bool> thinks = chat::wants_thinking(variables);
  for (const char* name : chat::kThinkingSwitches) {
    if (variables.contains(name) && variables[name].is_null()) variables.erase(name);
    if (thinks && !variables.contains(name)) variables[name] = *thinks;
  }
}

void check_within_vocabulary(const Prompt& prompt, int vocab_size) {
  for (const TokenId id : prompt.tokens) {
    if (id >= vocab_size) {
      throw Error(
          "the prompt holds token {}, but the model's vocabulary has {}; its tokenizer does not match it", id,
          vocab_size);
    }
  }
}

}  // namespace cleave::core
