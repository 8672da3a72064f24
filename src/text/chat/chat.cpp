#include "text/chat/chat.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/chat/tool_use.hpp"

namespace cleave::chat {
namespace {

/// A chat in which a label stands for each text, each call's name and the tools.
class Outline {
 public:
  /// The owner of the tools' label. Any other is the index of a message.
  static constexpr int kTools = -1;

  explicit Outline(const Chat& chat) {
    chat_.variables = chat.variables;
    chat_.options.add_generation_prompt = chat.options.add_generation_prompt;
    for (const OrderedJson& message : chat.messages) {
      const auto index = static_cast<int>(chat_.messages.size());
      OrderedJson& copy = chat_.messages.emplace_back(message);
      if (!is_empty_string(copy["content"])) copy["content"] = label(index);
      if (!copy.contains("tool_calls")) continue;
      for (OrderedJson& call : copy["tool_calls"])
        call["function"] = {{"name", label(index)}, {"arguments", "{}"}};
    }
    if (!chat.tools.empty()) chat_.tools.emplace_back(chat.tools.front())["function"]["name"] = label(kTools);
  }

  /// The owner of the first label that the prompt lacks. A refusal loses nothing in silence.
  std::optional<int> first_lost(const ChatEncoder& encoder, const TemplateCapabilities& capabilities) const
      try {
    const std::string prompt = render_chat(encoder, capabilities, chat_);
    std::vector<bool> is_written(owners_.size());
    for (std::size_t at = prompt.find(kPrefix); at != std::string::npos; at = prompt.find(kPrefix, at + 1)) {
      const auto number = parse_number<std::size_t>(prompt.substr(at + kPrefix.size(), kDigits));
      if (number && *number < owners_.size()) is_written[*number] = true;
    }
    const auto lost = std::find(is_written.begin(), is_written.end(), false);
    return lost == is_written.end() ? std::nullopt : std::optional(owners_[lost - is_written.begin()]);
  } catch (const Error&) {
    return std::nullopt;
  }

 private:
  // Digits, which no filter trims, recases or escapes.
  static constexpr std::string_view kPrefix = "918273645";
  static constexpr std::size_t kDigits = 7;

  std::string label(int owner) {
    owners_.push_back(owner);
    return fmt::format("{}{:0{}}", kPrefix, owners_.size() - 1, kDigits);
  }

  Chat chat_;
  std::vector<int> owners_;
};

// Each of these changes the habits so that the part is written another way, or is false if none is left.

bool move_system_prompt(TemplateCapabilities& capabilities) {
  using enum TemplateCapabilities::System;
  return std::exchange(capabilities.system, capabilities.system == anywhere ? first : within_question) !=
         within_question;
}

bool move_tools(TemplateCapabilities& capabilities) {
  return std::exchange(capabilities.describes_tools, false) || move_system_prompt(capabilities);
}

bool move_message(const OrderedJson& message, TemplateCapabilities& capabilities) {
  if (message["role"] == "system") return move_system_prompt(capabilities);
  if (message["role"] == "tool") return std::exchange(capabilities.knows_tools, false);
  constexpr auto kUnwritten = TemplateCapabilities::Arguments::unwritten;
  return message.contains("tool_calls") && std::exchange(capabilities.arguments, kUnwritten) != kUnwritten;
}

/// Makes one opening message of all the system's, or else the start of the first question.
void gather_system_messages(TemplateCapabilities::System place, OrderedJson& messages) {
  std::vector<std::string> texts;
  OrderedJson others = OrderedJson::array();
  for (OrderedJson& message : messages) {
    if (message["role"] == "system") {
      texts.push_back(message["content"]);
    } else {
      others.push_back(std::move(message));
    }
  }
  messages = std::move(others);
  if (texts.empty()) return;
  const bool is_question = place == TemplateCapabilities::System::within_question;
  if (!is_question || messages.empty() || messages.front()["role"] != "user") {
    messages.insert(messages.begin(), OrderedJson{{"role", is_question ? "user" : "system"}});
  } else {
    texts.push_back(messages.front()["content"]);
  }
  messages.front()["content"] = fmt::format("{}", fmt::join(texts, "\n\n"));
}

}  // namespace

TemplateCapabilities capabilities_for(const ChatEncoder& encoder, TemplateCapabilities capabilities,
                                      const Chat& chat) {
  if (!capabilities.keeps_history) return capabilities;
  const Outline outline(chat);
  while (const std::optional<int> lost = outline.first_lost(encoder, capabilities)) {
    const bool is_tools = *lost == Outline::kTools;
    if (is_tools ? move_tools(capabilities) : move_message(chat.messages[*lost], capabilities)) continue;
    throw Error("the model's chat template would leave out {}; it has no place for that in this conversation",
                is_tools ? "'tools'" : fmt::format("'messages[{}]'", *lost));
  }
  return capabilities;
}

std::string render_chat(const ChatEncoder& encoder, const TemplateCapabilities& capabilities, Chat chat) {
  adapt_tool_use(capabilities, chat.tools, chat.messages, chat.variables);
  if (capabilities.system != TemplateCapabilities::System::anywhere)
    gather_system_messages(capabilities.system, chat.messages);
  return encoder.render(chat.messages, chat.variables, chat.options);
}

}  // namespace cleave::chat
