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

/// A copy of a chat in which each content, each tool call's name and the tool list is a unique sentinel.
class ChatProbe {
 public:
  /// The owner of the tool list's sentinel. Every other owner is the index of a message.
  static constexpr int kTools = -1;

  explicit ChatProbe(const Chat& chat) {
    chat_.variables = chat.variables;
    chat_.options.add_generation_prompt = chat.options.add_generation_prompt;
    for (const OrderedJson& message : chat.messages) {
      const auto index = static_cast<int>(chat_.messages.size());
      OrderedJson& copy = chat_.messages.emplace_back(message);
      if (!is_empty_string(copy["content"])) copy["content"] = sentinel(index);
      if (!copy.contains("tool_calls")) continue;
      for (OrderedJson& call : copy["tool_calls"])
        call["function"] = {{"name", sentinel(index)}, {"arguments", "{}"}};
    }
    if (!chat.tools.empty())
      chat_.tools.emplace_back(chat.tools.front())["function"]["name"] = sentinel(kTools);
  }

  /// The owner of the first sentinel that the prompt lacks. A template that throws drops nothing silently.
  std::optional<int> first_dropped(const ChatEncoder& encoder, const TemplateCapabilities& capabilities) const
      try {
    const std::string prompt = render_chat(encoder, capabilities, chat_);
    std::vector<bool> is_written(owners_.size());
    for (std::size_t at = prompt.find(kPrefix); at != std::string::npos; at = prompt.find(kPrefix, at + 1)) {
      const auto number = parse_number<std::size_t>(prompt.substr(at + kPrefix.size(), kDigits));
      if (number && *number < owners_.size()) is_written[*number] = true;
    }
    const auto dropped = std::find(is_written.begin(), is_written.end(), false);
    return dropped == is_written.end() ? std::nullopt : std::optional(owners_[dropped - is_written.begin()]);
  } catch (const Error&) {
    return std::nullopt;
  }

 private:
  // Sentinels are digits, which no filter trims, recases or escapes.
  static constexpr std::string_view kPrefix = "918273645";
  static constexpr std::size_t kDigits = 7;

  std::string sentinel(int owner) {
    owners_.push_back(owner);
    return fmt::format("{}{:0{}}", kPrefix, owners_.size() - 1, kDigits);
  }

  Chat chat_;
  std::vector<int> owners_;
};

// Each lowers a capability so that the dropped text is rendered another way. False if no fallback is left.

bool fall_back_for_system(TemplateCapabilities& capabilities) {
  using enum TemplateCapabilities::SystemRole;
  if (capabilities.system_role == unsupported) return false;
  capabilities.system_role = capabilities.system_role == anywhere ? first_only : unsupported;
  return true;
}

bool fall_back_for_tools(TemplateCapabilities& capabilities) {
  return std::exchange(capabilities.renders_tools, false) || fall_back_for_system(capabilities);
}

bool fall_back_for_message(const OrderedJson& message, TemplateCapabilities& capabilities) {
  if (message["role"] == "system") return fall_back_for_system(capabilities);
  if (message["role"] == "tool") return std::exchange(capabilities.has_native_tool_calls, false);
  constexpr auto kNotRendered = TemplateCapabilities::Arguments::not_rendered;
  return message.contains("tool_calls") &&
         std::exchange(capabilities.call_arguments, kNotRendered) != kNotRendered;
}

/// Merges the system messages into one at the start or, without that role, into the first user message.
void merge_system_messages(TemplateCapabilities::SystemRole place, OrderedJson& messages) {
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
  const bool merges_into_user = place == TemplateCapabilities::SystemRole::unsupported;
  if (!merges_into_user || messages.empty() || messages.front()["role"] != "user") {
    messages.insert(messages.begin(), OrderedJson{{"role", merges_into_user ? "user" : "system"}});
  } else {
    texts.push_back(messages.front()["content"]);
  }
  messages.front()["content"] = fmt::format("{}", fmt::join(texts, "\n\n"));
}

}  // namespace

void add_paragraph(OrderedJson& message, std::string_view separator, std::string_view paragraph) {
  auto& content = message["content"].get_ref<std::string&>();
  if (!content.empty()) content += separator;
  content += paragraph;
}

TemplateCapabilities capabilities_for(const ChatEncoder& encoder, TemplateCapabilities capabilities,
                                      const Chat& chat) {
  if (!capabilities.renders_history) return capabilities;
  const ChatProbe probe(chat);
  while (const std::optional<int> dropped = probe.first_dropped(encoder, capabilities)) {
    const bool is_tools = *dropped == ChatProbe::kTools;
    const bool has_fallback = is_tools ? fall_back_for_tools(capabilities)
                                       : fall_back_for_message(chat.messages[*dropped], capabilities);
    if (has_fallback) continue;
    throw Error("the model's chat template would leave out {}; it has no place for that in this conversation",
                is_tools ? "'tools'" : fmt::format("'messages[{}]'", *dropped));
  }
  return capabilities;
}

std::string render_chat(const ChatEncoder& encoder, const TemplateCapabilities& capabilities, Chat chat) {
  adapt_tool_use(capabilities, chat.tools, chat.messages, chat.variables);
  if (capabilities.system_role != TemplateCapabilities::SystemRole::anywhere)
    merge_system_messages(capabilities.system_role, chat.messages);
  return encoder.render(chat.messages, chat.variables, chat.options);
}

}  // namespace cleave::chat
