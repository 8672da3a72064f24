#include "server/core/chat_builder.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/core/api_error.hpp"
#include "text/chat/call_arguments.hpp"

namespace cleave::core {
namespace {

constexpr std::string_view kReasoningTag = "cleave:";

void append_text(OrderedJson& member, std::string_view separator, std::string_view more) {
  if (member.is_null()) member = "";
  auto& text = member.get_ref<std::string&>();
  if (!text.empty() && !more.empty()) text += separator;
  text += more;
}

}  // namespace

void ChatBuilder::add_message(std::string_view role, std::string text) {
  if (chat_.messages.size() == kMaxMessages)
    throw invalid_parameter(param_, fmt::format("makes a chat of more than {} messages", kMaxMessages));
  chat_.messages.push_back({{"role", role}, {"content", std::move(text)}});
}

void ChatBuilder::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  OrderedJson& message = assistant_message();
  // Templates read either name.
  for (const char* name : {"reasoning_content", "reasoning"}) append_text(message[name], "\n", text);
}

// Where a call has split a reply's content in two, nothing lay between the halves.
void ChatBuilder::add_answer(std::string_view text) {
  append_text(assistant_message()["content"], std::exchange(follows_call_, false) ? "" : "\n", text);
}

void ChatBuilder::add_call(std::string id, std::string name, std::string arguments) {
  assistant_message()["tool_calls"].push_back(
      tool_call(std::move(id), std::move(name), std::move(arguments)));
  follows_call_ = true;
}

void ChatBuilder::add_result(std::string call_id, std::string text) {
  add_message("tool", std::move(text));
  chat_.messages.back()["tool_call_id"] = std::move(call_id);
}

void ChatBuilder::add_tool(Tool tool, const std::optional<std::string>& description) {
  chat_.tools.push_back(
      {{"type", "function"}, {"function", add_unlisted_tool(std::move(tool), description)}});
}

OrderedJson ChatBuilder::add_unlisted_tool(Tool tool, const std::optional<std::string>& description) {
  if (tools_.size() == kMaxTools)
    throw invalid_parameter("tools", fmt::format("may hold at most {}", kMaxTools));
  OrderedJson function = {{"name", tool.name}};
  if (description) function["description"] = *description;
  if (tool.schema) function["parameters"] = tool.schema->json();
  if (tool.is_strict) function["strict"] = true;
  tools_.push_back(std::move(tool));
  return function;
}

ChatRequest ChatBuilder::finish(ToolChoice choice) && {
  if (chat_.messages.empty()) throw invalid_parameter(param_, "must hold one or more messages");
  if (choice.declared.empty()) chat_.tools.clear();
  return {.chat = std::move(chat_), .tools = std::move(choice)};
}

OrderedJson& ChatBuilder::assistant_message() {
  const bool is_open = !chat_.messages.empty() && chat_.messages.back()["role"] == "assistant";
  if (!is_open) add_message("assistant", "");
  return chat_.messages.back();
}

OrderedJson tool_call(std::string id, std::string name, std::string arguments) {
  return {{"id", std::move(id)},
          {"type", "function"},
          {"function", {{"name", std::move(name)}, {"arguments", std::move(arguments)}}}};
}

std::string read_role(Fields& message, const ServedModel& model) {
  std::string role = message.required_string("role");
  if (model.chat_encoder && std::ranges::count(model.chat_encoder->extra_roles(), role) > 0) return role;
  if (role == "developer") return "system";  // OpenAI's newer name, which few templates know
  if (role == "system" || role == "user" || role == "assistant" || role == "tool") return role;
  message.refuse("role", "system, developer, user, assistant or tool");
}

std::string read_text_part(Fields& part, std::span<const TextPart> types) {
  const auto known = std::ranges::find(types, part.required_string("type"), &TextPart::type);
  if (known == types.end()) {
    part.refuse("type",
                fmt::format(R"("{}", as Cleave reads text only, and no images, video, audio or files)",
                            types.front().type));
  }
  if (known->member.empty()) return "[An image or a file was left out here, as this model reads only text.]";
  return part.required_string(known->member);
}

std::string read_text(Fields& owner, std::string_view name, std::span<const TextPart> types) {
  const OrderedJson* content = owner.find(name);
  if (content == nullptr) return "";
  if (content->is_string()) return content->get<std::string>();
  if (!content->is_array()) owner.refuse(name, "a string or a list of text parts");
  std::string text;
  std::string_view separator;
  for (Fields& part : owner.objects(name))
    text.append(std::exchange(separator, "\n")).append(read_text_part(part, types));
  return text;
}

std::string read_arguments(Fields& call) {
  if (call.has_object("arguments")) return chat::template_json(call.required_object("arguments").json());
  return call.asks_for("arguments") ? call.required_string("arguments") : "{}";
}

std::string reasoning_token(std::string_view reasoning) {
  return std::string(kReasoningTag).append(reasoning);
}

std::string_view reasoning_in(std::string_view token) {
  return token.starts_with(kReasoningTag) ? token.substr(kReasoningTag.size()) : "";
}

}  // namespace cleave::core
