#include "server/responses/request.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "server/core/common_fields.hpp"
#include "server/core/thinking_request.hpp"
#include "server/core/unimplemented_fields.hpp"

namespace cleave::responses {
namespace {

constexpr core::FieldNames kNames{
    .prompt = "input", .stream = "stream", .smaller_reply_advice = "lower 'max_output_tokens'"};

constexpr core::Unimplemented kUnimplemented[] = {
    {"background"},
    {"conversation"},
    {"prompt"},
    {"thinking", {}, "use 'reasoning.effort'"},
    {"messages", {}, "use 'input'"},
    {"response_format", {}, "use 'text.format'"},
    {"max_tokens", {}, "use 'max_output_tokens'"},
    {"max_completion_tokens", {}, "use 'max_output_tokens'"},
};

constexpr std::string_view kWithoutEffect[] = {
    // These label or route a request.
    "client_metadata", "storage_routing", "access_programs", "stream_options",
    // These tune a feature that is refused when it is asked for.
    "max_tool_calls", "background_options", "image",
    // These would only shorten a long conversation, and a prompt that does not fit is refused.
    "truncation", "context_management"};

void read_include(Fields& fields, Request& request) {
  const std::vector<std::string> include = fields.strings("include");
  if (std::ranges::count(include, "message.output_text.logprobs") > 0) {
    throw core::invalid_parameter("include",
                                  "asks for log-probabilities, which only /v1/chat/completions has",
                                  core::Fault::unsupported);
  }
  request.has_reasoning_token = std::ranges::count(include, "reasoning.encrypted_content") > 0;
}

std::string read_settings(Fields& fields, const Request& request) {
  const OrderedJson defaults = {{"instructions", nullptr},
                                {"previous_response_id", nullptr},
                                {"max_output_tokens", nullptr},
                                {"tools", OrderedJson::array()},
                                {"tool_choice", "auto"},
                                {"parallel_tool_calls", true},
                                {"reasoning", nullptr},
                                {"text", {{"format", {{"type", "text"}}}}},
                                {"temperature", request.sampling.temperature},
                                {"top_p", request.sampling.top_p},
                                {"store", true},
                                {"metadata", OrderedJson::object()}};
  fields.object("metadata");  // only to check its type
  std::string settings;
  for (const auto& [name, value] : defaults.items()) {
    const OrderedJson* given = fields.find(name);
    settings += fmt::format(R"(,"{}":{})", name, dump_json(given != nullptr ? *given : value));
  }
  return settings;
}

core::ThinkingRequest read_thinking_request(Fields& fields) {
  core::ThinkingRequest request;
  request.read_common(fields);
  if (std::optional<Fields> reasoning = fields.object("reasoning")) {
    request.read_effort(*reasoning, "effort");
    // These are OpenRouter's.
    request.thinks.set(reasoning->boolean("enabled"), reasoning->path_of("enabled"));
    for (const std::string_view name : {"max_tokens", "exclude"}) {
      if (reasoning->asks_for(name)) throw core::unimplemented(reasoning->path_of(name));
    }
  }
  return request;
}

std::optional<core::StoredResponse> read_turn(Fields& fields) {
  if (!fields.boolean("store").value_or(true)) return std::nullopt;
  const OrderedJson* input = fields.find("input");
  return core::StoredResponse{
      .previous_id = fields.string("previous_response_id").value_or(""),
      .input = input == nullptr ? "{}" : fmt::format(R"({{"input":{}}})", dump_json(*input))};
}

}  // namespace

core::ChatRequest read_chat(Fields& fields, core::Service& service, const core::Call& call,
                            ToolTable& tools) {
  core::refuse_unimplemented(fields, kUnimplemented, kWithoutEffect);
  core::ChatBuilder chat(kNames.prompt);
  if (fields.asks_for("instructions")) chat.add_message("system", fields.required_string("instructions"));
  read_tools(fields, chat, tools);
  read_conversation(fields, service, call, chat, tools);
  core::ToolChoice choice = read_tool_choice(fields, chat);
  core::ChatRequest asked = std::move(chat).finish(std::move(choice));
  if (std::optional<Fields> text = fields.object("text"))
    asked.answer = core::read_answer_format(*text, "format");

  asked.chat.variables = core::read_template_variables(fields);
  read_thinking_request(fields).apply(service.model(), asked.chat.variables);
  return asked;
}

Request read_request(Fields& fields, core::Service& service, const core::Call& call) {
  Request request{service.new_request(call, kNames)};
  core::read_common_fields(fields, call, request);
  if (const std::optional<int> asked = fields.integer("max_output_tokens", 1)) request.set_max_tokens(*asked);
  read_include(fields, request);
  if (std::optional<Fields> reasoning = fields.object("reasoning"))
    request.summarizes =
        reasoning->asks_for("summary", R"("none")") || reasoning->asks_for("generate_summary");
  request.add_chat(read_chat(fields, service, call, request.tools));
  request.settings = read_settings(fields, request);
  request.client = call.client.value_or("");
  request.turn = read_turn(fields);
  return request;
}

}  // namespace cleave::responses
