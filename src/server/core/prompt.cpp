#include "server/core/prompt.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "server/core/api_error.hpp"
#include "server/core/chat_quoting.hpp"
#include "text/chat/answer_schema.hpp"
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

/// Renders and tokenizes a chat, and then parts of it in the same way.
class PromptMaker {
 public:
  PromptMaker(const ServedModel& model, const chat::Chat& chat, int max_tokens)
      : model_(model),
        tokenizer_(model.require_tokenizer()),
        encoder_(model.require_chat_encoder()),
        chat_tokenizer_(model.require_chat_tokenizer()),
        chat_(chat),
        max_tokens_(max_tokens) {}

  Prompt make() {
    const std::string text = render(chat_);
    const bool has_think_tokens = tokenizer_.find(reply::kEndThink).has_value();
    Prompt prompt{
        .tokens = encode(text),
        .opens_turn = !chat_.options.continue_final_message,
        .reasoning = chat::reasoning_after(text, continued_text(chat_tokenizer_, chat_), has_think_tokens)};
    const std::vector<TokenId> shared = preamble();
    prompt.preamble_tokens =
        static_cast<int>(std::ranges::mismatch(shared, prompt.tokens).in1 - shared.begin());
    return prompt;
  }

 private:
  std::string render(const chat::Chat& chat) {
    return render_quoted(chat_tokenizer_, chat, [&](chat::Chat quoted) {
      // These are the operator's, so they are not quoted.
      if (model_.template_defaults) add_defaults(*model_.template_defaults, quoted.variables);
      if (!capabilities_)
        capabilities_ = chat::capabilities_for(encoder_, model_.template_capabilities, quoted);
      return chat::render_chat(encoder_, *capabilities_, std::move(quoted));
    });
  }

  std::vector<TokenId> encode(std::string_view text) const {
    // One more, as a second BOS is taken off again.
    std::vector<TokenId> ids =
        chat_tokenizer_.encode(text, chat_.add_special_tokens, std::min(max_tokens_, kNoLimit - 1) + 1);
    if (chat_.add_special_tokens && repeats_bos(tokenizer_, ids)) ids.erase(ids.begin());
    return ids;
  }

  /// All that precedes the question of another user with the same system messages and tools.
  std::vector<TokenId> preamble() try {
    constexpr std::string_view kQuestion = "918273645";  // digits, which no filter trims, recases or escapes
    chat::Chat other{.tools = chat_.tools, .variables = chat_.variables};
    for (const OrderedJson& message : chat_.messages) {
      if (message["role"] != "system" && (message["role"] != "developer" || !other.messages.empty())) break;
      other.messages.push_back(message);
    }
    if (other.messages.empty() && other.tools.empty()) return {};
    other.messages.push_back({{"role", "user"}, {"content", kQuestion}});
    const std::string text = render(other);
    const std::size_t end = text.rfind(kQuestion);
    return end == std::string::npos ? std::vector<TokenId>() : encode(std::string_view(text).substr(0, end));
  } catch (const Error&) {
    return {};  // it is only a hint to the cache
  }

  const ServedModel& model_;
  const tokenizer::Tokenizer& tokenizer_;
  const chat::ChatEncoder& encoder_;
  const tokenizer::ChatTokenizer& chat_tokenizer_;
  const chat::Chat& chat_;
  int max_tokens_;
  std::optional<chat::TemplateCapabilities> capabilities_;  // as the whole chat needs them
};

}  // namespace

Prompt chat_prompt(const ServedModel& model, const chat::Chat& chat,
                   const std::optional<AnswerFormat>& answer, int max_tokens) {
  if (!answer || !answer->schema || !answer->is_shown) return PromptMaker(model, chat, max_tokens).make();
  chat::Chat with_schema = chat;
  chat::declare_answer_schema(model.require_chat_encoder(), answer->schema->json(), answer->description,
                              with_schema.messages);
  return PromptMaker(model, with_schema, max_tokens).make();
}

Prompt ChatRequest::prompt(const ServedModel& model, std::string_view param, int max_tokens) const {
  return blaming(param, [&] { return chat_prompt(model, chat, answer, max_tokens); });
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
