#include "text/chat/answer_schema.hpp"

#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "text/chat/call_arguments.hpp"
#include "text/chat/client_json.hpp"

namespace cleave::chat {
namespace {

/// Tells which earlier answers were given under a schema. It is a guess, by the top level alone.
class AnswerShape {
 public:
  explicit AnswerShape(const OrderedJson& schema) {
    if (!schema.is_object()) return;
    if (const auto type = schema.find("type"); type != schema.end() && type->is_string())
      type_ = *type == "integer" ? "number" : type->get<std::string>();
    for (const OrderedJson& name : schema.value("required", OrderedJson())) {
      if (name.is_string()) required_.insert(name.get<std::string>());
    }
    if (const auto properties = schema.find("properties"); properties != schema.end()) {
      for (const auto& property : properties->items()) listed_.insert(property.key());
    }
  }

  bool fits(const std::string& answer) const {
    const std::optional<OrderedJson> value = try_parse_client_json(answer);
    if (!value || value->type_name() != type_) return false;
    if (!value->is_object()) return true;
    std::size_t required = 0;
    for (const auto& [name, member] : value->get_ref<const OrderedJson::object_t&>()) {
      if (!listed_.empty() && !listed_.contains(name) && !required_.contains(name)) return false;
      required += required_.count(name);
    }
    return required == required_.size();
  }

 private:
  std::string type_ = "object";
  std::set<std::string> required_, listed_;
};

/// Null if no message is a user's.
OrderedJson* first_question_under(const AnswerShape& shape, OrderedJson& messages) {
  OrderedJson* question = nullptr;
  bool is_answered = false;  // under the schema, since the message at hand
  for (OrderedJson& message : std::views::reverse(messages.get_ref<OrderedJson::array_t&>())) {
    if (message["role"] == "user") {
      if (std::exchange(is_answered, false) || question == nullptr) question = &message;
    } else if (question != nullptr && message["role"] == "assistant" && !message.contains("tool_calls")) {
      is_answered = shape.fits(message["content"]);
      if (!is_answered) break;
    }
  }
  return question;
}

}  // namespace

void declare_answer_schema(const ChatEncoder& encoder, const OrderedJson& schema,
                           std::string_view description, OrderedJson& messages) {
  OrderedJson* question = first_question_under(AnswerShape(schema), messages);
  // Not in an assistant's message, where the client's text would not be quoted.
  if (question == nullptr && messages.front()["role"] != "system")
    messages.insert(messages.begin(), OrderedJson{{"role", "system"}, {"content", ""}});
  OrderedJson& message = question != nullptr ? *question : messages.front();
  if (!description.empty()) add_paragraph(message, "\n\n", description);
  add_paragraph(message, "\n\n", encoder.describe_answer(template_json(schema)));
}

}  // namespace cleave::chat
