#include "server/core/chat_quoting.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace cleave::core {
namespace {

/// The members of an assistant's message that the model wrote, markup and all.
constexpr std::array<std::string_view, 4> kGenerated = {"content", "reasoning", "reasoning_content",
                                                        "tool_calls"};

/// Skips the search for the key, which takes linear time. Quoting keeps different keys different.
void append_member(OrderedJson& object, std::string key, OrderedJson value) {
  object.get_ref<OrderedJson::object_t&>().emplace_back(std::move(key), std::move(value));
}

const OrderedJson::object_t& members_of(const OrderedJson& object) {
  return object.get_ref<const OrderedJson::object_t&>();
}

OrderedJson quote_json(const tokenizer::ChatTokenizer& tokenizer, const OrderedJson& value,
                       tokenizer::Quoting quoting) {
  if (value.is_string()) return tokenizer.quote(value.get_ref<const std::string&>(), quoting);
  if (!value.is_structured()) return value;
  OrderedJson quoted(value.type());
  if (value.is_array()) {
    for (const OrderedJson& item : value) quoted.push_back(quote_json(tokenizer, item, quoting));
  } else {
    for (const auto& [key, member] : members_of(value))
      append_member(quoted, tokenizer.quote(key, quoting), quote_json(tokenizer, member, quoting));
  }
  return quoted;
}

chat::Chat quote_chat(const tokenizer::ChatTokenizer& tokenizer, const chat::Chat& chat,
                      tokenizer::Quoting quoting) {
  chat::Chat quoted;
  quoted.options = chat.options;
  quoted.tools = quote_json(tokenizer, chat.tools, quoting);
  for (const OrderedJson& message : chat.messages)
    quoted.messages.push_back(quote_message(tokenizer, message, quoting));
  // A template cannot print the name of a variable.
  for (const auto& [name, value] : members_of(chat.variables))
    append_member(quoted.variables, name, quote_json(tokenizer, value, quoting));
  return quoted;
}

}  // namespace

OrderedJson quote_message(const tokenizer::ChatTokenizer& tokenizer, const OrderedJson& message,
                          tokenizer::Quoting quoting) {
  const bool is_assistant = message.at("role") == "assistant";
  OrderedJson quoted = OrderedJson::object();
  for (const auto& [key, member] : members_of(message)) {
    const bool is_trusted = key == "role" || (is_assistant && std::ranges::count(kGenerated, key) > 0);
    append_member(quoted, is_trusted ? key : tokenizer.quote(key, quoting),
                  quote_json(tokenizer, member, is_trusted ? tokenizer::Quoting::none : quoting));
  }
  return quoted;
}

// Quoting only whole control tokens leaves ordinary text as it is, so the template sees what transformers
// would show it. But the template may join or cut texts so that a control token arises. Quoting every
// fragment of one rules that out, but may change what the template does with ordinary text. So the second
// prompt is used only if the two differ in their control tokens.
std::string render_quoted(const tokenizer::ChatTokenizer& tokenizer, const chat::Chat& chat,
                          const std::function<std::string(chat::Chat)>& render) {
  chat::Chat exact = quote_chat(tokenizer, chat, tokenizer::Quoting::tokens);
  chat::Chat strict = quote_chat(tokenizer, chat, tokenizer::Quoting::fragments);
  const bool has_fragments =
      exact.messages != strict.messages || exact.tools != strict.tools || exact.variables != strict.variables;
  std::string prompt = render(std::move(exact));
  if (!has_fragments) return prompt;
  std::string strict_prompt = render(std::move(strict));
  if (tokenizer.control_tokens(prompt) == tokenizer.control_tokens(strict_prompt)) return prompt;
  return strict_prompt;
}

}  // namespace cleave::core
