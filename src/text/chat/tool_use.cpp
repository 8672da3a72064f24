#include "text/chat/tool_use.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "text/chat/call_arguments.hpp"
#include "text/chat/chat.hpp"
#include "text/chat/client_json.hpp"
#include "text/chat/kimi_tools.hpp"

namespace cleave::chat {
namespace {

using CallKind = reply::ToolCallFormat::Kind;

std::string& text_of(OrderedJson& value) { return value.get_ref<std::string&>(); }

std::string describe_tools(const reply::ToolCallFormat& format, const OrderedJson& tools) {
  std::string text = "You can call these tools. Each has a JSON schema for its arguments.\n\n";
  for (const OrderedJson& tool : tools) text += template_json(tool.at("function")) + '\n';
  const std::string tagged = format.tags.write("KEY", "VALUE", /*is_text=*/true);
  const std::array example = {
      reply::Call{"NAME", format.kind == CallKind::tagged ? tagged : R"({"KEY": "VALUE"})"}};
  return text + "\nTo call one, write exactly this form, and wait for the result:\n" +
         reply::write_calls(format, example);
}

void declare_tools(const TemplateCapabilities& capabilities, const OrderedJson& tools, OrderedJson& messages,
                   OrderedJson& variables) {
  if (capabilities.renders_tools) {
    variables["tools"] = tools;
    if (capabilities.calls == &reply::call_formats().kimi_k2) prepare_kimi_tools(variables);
    return;
  }
  if (messages.front()["role"] != "system") {
    messages.insert(messages.begin(), OrderedJson{{"role", "system"}, {"content", ""}});
  }
  add_paragraph(messages.front(), "\n\n", describe_tools(*capabilities.calls, tools));
}

void write_calls_into_content(const reply::ToolCallFormat& format, OrderedJson& message) {
  std::vector<reply::Call> calls;
  for (OrderedJson& call : message["tool_calls"]) {
    calls.push_back({text_of(call["function"]["name"]), text_of(call["function"]["arguments"])});
    if (format.has_styles) calls.back().style = reply::CallStyle::of_id(call.value("id", ""));
  }
  message.erase("tool_calls");
  add_paragraph(message, "\n", reply::write_calls(format, calls));
}

/// A template prints such a value unquoted if it is a string, so JSON keeps its spelling by passing as one.
OrderedJson bare_values(const std::string& text) {
  std::optional<std::vector<Argument>> arguments = split_arguments(text);
  if (!arguments) return {{"arguments", text}};  // the template can write nothing but members
  OrderedJson::object_t members;
  members.reserve(arguments->size());
  for (auto& [name, value, json] : *arguments) {
    const bool has_spellings = value.is_number() || value.is_structured();
    members.emplace_back(std::move(name), has_spellings ? OrderedJson(std::move(json)) : std::move(value));
  }
  return members;
}

bool survives_tojson(const OrderedJson& call) {
  const auto& text = call.at("function").at("arguments").get_ref<const std::string&>();
  const std::optional<OrderedJson> value = try_parse_client_json(text);
  return value && template_json(*value) == text;
}

/// Whether the template would drop, refuse or respell the message's calls.
bool needs_own_rendering(const TemplateCapabilities& capabilities, const OrderedJson& message) {
  using enum TemplateCapabilities::Arguments;
  const reply::ToolCallFormat& format = *capabilities.calls;
  const OrderedJson& calls = message.at("tool_calls");
  if (format.kind == CallKind::tagged) return false;
  return capabilities.call_arguments == not_rendered ||
         (capabilities.requires_null_content && !is_empty_string(message.at("content"))) ||
         (format.is_whole_reply && calls.size() > 1) ||
         (format.kind == CallKind::json && capabilities.call_arguments == object &&
          !std::all_of(calls.begin(), calls.end(), survives_tojson));
}

void adapt_calls(const TemplateCapabilities& capabilities, OrderedJson& message) {
  const reply::ToolCallFormat& format = *capabilities.calls;
  // Only the template of such a format has taught the model one spelling.
  if (format.kind == CallKind::json &&
      capabilities.call_arguments != TemplateCapabilities::Arguments::not_rendered) {
    for (OrderedJson& call : message["tool_calls"])
      call["function"]["arguments"] = as_generated(text_of(call["function"]["arguments"]));
  }
  if (needs_own_rendering(capabilities, message)) return write_calls_into_content(format, message);
  if (capabilities.requires_null_content) message["content"] = nullptr;
  if (capabilities.call_arguments != TemplateCapabilities::Arguments::object) return;
  for (OrderedJson& call : message["tool_calls"]) {
    OrderedJson& arguments = call["function"]["arguments"];
    if (format.has_bare_values()) {
      arguments = bare_values(text_of(arguments));
    } else if (auto decoded = try_parse_client_json(text_of(arguments)); decoded && decoded->is_object()) {
      arguments = std::move(*decoded);
    }
  }
}

/// The model reads a call's name from its id, and numbers its next call after the last. So each call, and the
/// result that answers it, gets the id that the model itself would have written.
void number_calls(OrderedJson& messages) {
  std::multimap<std::string, std::string> unanswered;  // by the client's id, which may repeat
  int count = 0;
  for (OrderedJson& message : messages) {
    if (message.contains("tool_calls")) {
      unanswered.clear();
      for (OrderedJson& call : message["tool_calls"]) {
        const std::string id = reply::numbered_call_id(text_of(call["function"]["name"]), count++);
        unanswered.emplace(std::exchange(text_of(call["id"]), id), id);
      }
    } else if (message["role"] == "tool") {
      const auto [call, end] = unanswered.equal_range(message.value("tool_call_id", ""));
      if (call != end) message["tool_call_id"] = unanswered.extract(call).mapped();
    }
  }
}

/// Each run of tool messages becomes one user message, as many templates require roles to alternate.
OrderedJson tool_results_as_user_messages(OrderedJson messages) {
  OrderedJson merged = OrderedJson::array();
  bool follows_result = false;
  for (OrderedJson& message : messages) {
    const bool is_result = message["role"] == "tool";
    if (is_result) {
      if (!follows_result) merged.push_back({{"role", "user"}, {"content", ""}});
      add_paragraph(merged.back(), "\n", fmt::format(kToolResponse, text_of(message["content"])));
    } else {
      merged.push_back(std::move(message));
    }
    follows_result = is_result;
  }
  return merged;
}

}  // namespace

void adapt_tool_use(const TemplateCapabilities& capabilities, const OrderedJson& tools, OrderedJson& messages,
                    OrderedJson& variables) {
  if (!tools.empty()) declare_tools(capabilities, tools, messages, variables);
  if (capabilities.calls->numbers_calls) number_calls(messages);
  for (OrderedJson& message : messages) {
    if (message.contains("tool_calls")) adapt_calls(capabilities, message);
  }
  if (!capabilities.has_native_tool_calls) messages = tool_results_as_user_messages(std::move(messages));
}

}  // namespace cleave::chat
