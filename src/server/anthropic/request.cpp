#include "server/anthropic/request.hpp"

#include <utility>

#include <nlohmann/json.hpp>

#include "server/core/common_fields.hpp"
#include "server/core/thinking_request.hpp"
#include "server/core/unimplemented_fields.hpp"

namespace cleave::anthropic {
namespace {

using core::invalid_parameter;

constexpr core::FieldNames kNames{
    .prompt = "messages", .stream = "stream", .smaller_reply_advice = "lower 'max_tokens'"};

constexpr core::Unimplemented kUnimplemented[] = {
    {"container"},
    {"mcp_servers"},
    {"compaction"},
    {"thread"},
    {"resumption"},
    {"reasoning", {}, "use 'thinking'"},
    {"response_format", {}, "use 'output_config.format'"},
    {"max_completion_tokens", {}, "use 'max_tokens'"},
};

constexpr std::string_view kWithoutEffect[] = {
    // These label, route or bill a request.
    "speed", "inference_geo", "diagnostics", "billing_policy", "fallbacks", "fallback_credit_token",
    "server_timeout_minutes",
    // The reply has no verdict of these, which its client can see.
    "safeguards",
    // It would only drop old turns, and a prompt that does not fit is refused.
    "context_management"};

/// Anthropic calls `budget_tokens` a target, and it is not enforced here either.
core::ThinkingRequest read_thinking_request(Fields& fields, const core::ServedModel& model) {
  core::ThinkingRequest request;
  request.read_common(fields);
  if (std::optional<Fields> thinking = fields.object("thinking")) {
    const std::string type = thinking->required_string("type");
    if (type != "enabled" && type != "adaptive" && type != "between_tools" && type != "disabled")
      thinking->refuse("type", R"("enabled", "adaptive" or "disabled")");
    request.thinks.set(type != "disabled", thinking->path_of("type"));
  }
  // Unlike OpenAI's, this effort does not turn thinking on.
  std::optional<Fields> output = fields.object("output_config");
  if (output && request.thinks.value.value_or(model.template_capabilities.must_think()))
    request.read_effort(*output, "effort");
  return request;
}

std::optional<core::AnswerFormat> read_format(Fields& fields) {
  std::optional<Fields> output = fields.object("output_config");
  std::optional<core::AnswerFormat> answer =
      output ? core::read_answer_format(*output, "format") : std::nullopt;
  if (!answer) answer = core::read_answer_format(fields, "output_format");  // its name while it was in beta
  if (answer) answer->is_strict = true;                                     // as Anthropic's always is
  return answer;
}

/// A final message of the assistant is the start of the reply.
void continue_prefill(core::ChatRequest& asked) {
  OrderedJson& messages = asked.chat.messages;
  const OrderedJson& last = messages.back();
  if (last["role"] != "assistant") return;
  if (last.contains("tool_calls"))
    throw invalid_parameter("messages", "ends with a 'tool_use' block, which needs a 'tool_result' after it");
  if (is_empty_string(last["content"]) && !last.contains("reasoning") && messages.size() > 1)
    return messages.erase(messages.size() - 1);
  if (asked.answer || asked.tools.is_required) {
    throw invalid_parameter(asked.answer ? asked.answer->param : "tool_choice",
                            "cannot constrain a reply that a final assistant message has begun");
  }
  asked.chat.options = {.add_generation_prompt = false, .continue_final_message = true};
}

}  // namespace

core::ChatRequest read_chat(Fields& fields, const core::ServedModel& model) {
  core::refuse_unimplemented(fields, kUnimplemented, kWithoutEffect);
  core::ChatBuilder chat(kNames.prompt);
  read_messages(fields, read_tools(fields, chat), chat);
  core::ToolChoice tools = read_tool_choice(fields, chat.tools());
  core::ChatRequest asked = std::move(chat).finish(std::move(tools));
  asked.answer = read_format(fields);
  asked.chat.variables = core::read_template_variables(fields);
  read_thinking_request(fields, model).apply(model, asked.chat.variables);
  continue_prefill(asked);
  return asked;
}

Request read_request(Fields& fields, core::Service& service, const core::Call& call) {
  Request request{service.new_request(call, kNames)};
  core::read_common_fields(fields, call, request);
  // With 0, a request only fills the prefix cache.
  if (const std::optional<int> asked = fields.integer("max_tokens", 0)) request.set_max_tokens(*asked);
  if (fields.asks_for("stop_sequences")) {
    if (fields.asks_for("stop")) throw invalid_parameter("stop", "and 'stop_sequences' cannot both be given");
    request.text.stop_strings = fields.nonempty_strings("stop_sequences", core::kMaxStopStrings);
  }
  if (std::optional<Fields> thinking = fields.object("thinking"))
    request.omits_thinking = thinking->string("display") == "omitted";
  for (Fields& tool : fields.objects("tools", core::kMaxTools)) {
    if (tool.boolean("eager_input_streaming").value_or(false))
      request.eager_tools.insert(tool.required_string("name"));
  }
  request.add_chat(read_chat(fields, service.model()));
  return request;
}

}  // namespace cleave::anthropic
