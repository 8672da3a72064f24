#include "text/chat/answer_schema.hpp"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <string>

#include "text/chat/call_arguments.hpp"
#include "text/chat/client_json.hpp"

namespace cleave::chat {
namespace {

std::set<std::string> required_names(const OrderedJson& schema) {
  std::set<std::string> names;
  for (const OrderedJson& name : schema.value("required", OrderedJson())) {
    if (name.is_string()) names.insert(name.get<std::string>());
  }
  return names;
}

/// A guess, as a wrong one only costs cache hits: the answer is JSON, and has the required members.
bool seems_to_follow(const std::string& answer, const std::set<std::string>& required) {
  const std::optional<OrderedJson> value = try_parse_client_json(answer);
  if (!value || !value->is_object()) return value && required.empty();
  const auto is_required = [&](const auto& member) { return required.contains(member.first); };
  return std::ranges::count_if(value->get_ref<const OrderedJson::object_t&>(), is_required) ==
         std::ssize(required);
}

/// Null if no message is a user's.
OrderedJson* first_question_under(const OrderedJson& schema, OrderedJson& messages) {
  const std::set<std::string> required = required_names(schema);
  OrderedJson* question = nullptr;
  bool was_user = false;  // of adjacent user messages, only the last will do
  for (OrderedJson& message : std::views::reverse(messages.get_ref<OrderedJson::array_t&>())) {
    const bool is_user = message["role"] == "user";
    const bool is_answer = message["role"] == "assistant" && !message.contains("tool_calls");
    if (question != nullptr && is_answer && !seems_to_follow(message["content"], required)) break;
    if (is_user && !was_user) question = &message;
    was_user = is_user;
  }
  return question;
}

}  // namespace

void declare_answer_schema(const ChatEncoder& encoder, const OrderedJson& schema,
                           std::string_view description, OrderedJson& messages) {
  OrderedJson* question = first_question_under(schema, messages);
  OrderedJson& message = question != nullptr ? *question : messages.front();
  if (!description.empty()) add_paragraph(message, "\n\n", description);
  add_paragraph(message, "\n\n", encoder.describe_answer(template_json(schema)));
}

}  // namespace cleave::chat
