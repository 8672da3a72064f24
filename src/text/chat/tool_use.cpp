#include "text/chat/tool_use.hpp"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "text/chat/client_json.hpp"
#include "text/jinja/from_json.hpp"
#include "text/jinja/printing.hpp"

namespace cleave::chat {
namespace {

std::string& text_of(OrderedJson& value) { return value.get_ref<std::string&>(); }

void add_paragraph(OrderedJson& message, std::string_view separator, std::string_view paragraph) {
  std::string& content = text_of(message["content"]);
  if (!content.empty()) content += separator;
  content += paragraph;
}

std::string describe_tools(const reply::ToolCallFormat& format, const OrderedJson& tools) {
  std::string text = "You can call these tools. Each has a JSON schema for its arguments.\n\n";
  for (const OrderedJson& tool : tools)
    text += jinja::to_json(jinja::from_json(tool.at("function")), {}) + '\n';
  const std::string tagged =
      fmt::format("{}KEY{}VALUE{}", reply::dsml::kOpen, reply::dsml::kBeforeText, reply::dsml::kClose);
  const std::array example = {reply::Call{
      "NAME", format.kind == reply::ToolCallFormat::Kind::tagged ? tagged : R"({"KEY": "VALUE"})"}};
  return text + "\nTo call one, write exactly this form, and wait for the result:\n" +
         reply::write_calls(format, example);
}

void declare_tools(const TemplateCapabilities& capabilities, const OrderedJson& tools, OrderedJson& messages,
                   OrderedJson& variables) {
  if (capabilities.renders_tools) {
    variables["tools"] = tools;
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
  }
  message.erase("tool_calls");
  add_paragraph(message, "\n", reply::write_calls(format, calls));
}

void adapt_calls(const TemplateCapabilities& capabilities, OrderedJson& message) {
  const bool needs_null = capabilities.requires_null_content;
  const bool is_left_out = capabilities.call_arguments == TemplateCapabilities::Arguments::not_rendered ||
                           (needs_null && !text_of(message["content"]).empty());
  if (is_left_out && capabilities.calls->kind != reply::ToolCallFormat::Kind::tagged) {
    return write_calls_into_content(*capabilities.calls, message);
  }
  if (needs_null) message["content"] = nullptr;
  if (capabilities.call_arguments != TemplateCapabilities::Arguments::object) return;
  for (OrderedJson& call : message["tool_calls"]) {
    OrderedJson& arguments = call["function"]["arguments"];
    if (auto decoded = parse_call_arguments(text_of(arguments)); decoded && decoded->is_object()) {
      arguments = std::move(*decoded);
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
  for (OrderedJson& message : messages) {
    if (message.contains("tool_calls")) adapt_calls(capabilities, message);
  }
  if (!capabilities.has_native_tool_calls) messages = tool_results_as_user_messages(std::move(messages));
}

}  // namespace cleave::chat
