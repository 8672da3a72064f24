#include <algorithm>
#include <initializer_list>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/core/thinking_request.hpp"
#include "server/openai/request.hpp"

namespace cleave::openai {
namespace {

using core::ThinkingRequest;

/// Refuses all other members, as one such as a budget of tokens would change the reply.
void allow_only(Fields& object, std::initializer_list<std::string_view> known) {
  for (const auto& [name, value] : object.json().items()) {
    if (std::ranges::count(known, name) == 0 && object.asks_for(name, R"("auto")"))
      throw unimplemented(object.path_of(name.substr(0, 60)));
  }
}

void read_deepseek_thinking(Fields thinking, ThinkingRequest& request) {
  allow_only(thinking, {"type", "reasoning_effort"});
  request.read_effort(thinking, "reasoning_effort");
  const std::optional<std::string> type = thinking.string("type");
  if (!type) return;
  if (type != "enabled" && type != "disabled") thinking.refuse("type", R"("enabled" or "disabled")");
  request.thinks.set(type == "enabled", thinking.path_of("type"));
}

void read_openrouter_reasoning(Fields reasoning, ThinkingRequest& request) {
  allow_only(reasoning, {"enabled", "effort", "exclude", "summary"});
  request.read_effort(reasoning, "effort");
  request.thinks.set(reasoning.boolean("enabled"), reasoning.path_of("enabled"));
}

/// Anthropic's part has a string under its type, Mistral's a list of text parts, and others have `text`.
std::string text_of_reasoning_part(Fields& part) {
  const std::string type = part.required_string("type");
  const OrderedJson* value = part.find(type);
  if (value == nullptr || !value->is_array())
    return part.string(value != nullptr ? type : "text").value_or("");
  std::string text;
  for (Fields& piece : part.objects(type)) text += piece.string("text").value_or("");
  return text;
}

}  // namespace

bool is_reasoning_part(Fields& part) {
  const std::optional<std::string> type = part.string("type");
  return type == "thinking" || type == "reasoning" || type == "redacted_thinking";
}

void read_thinking_fields(Fields& fields, const ServedModel& model, OrderedJson& variables) {
  ThinkingRequest request;
  request.read_common(fields);
  if (const auto thinking = fields.object("thinking")) read_deepseek_thinking(*thinking, request);
  if (const auto reasoning = fields.object("reasoning")) read_openrouter_reasoning(*reasoning, request);
  request.apply(model, variables);
}

void refuse_thinking_fields(Fields& fields) {
  for (const std::string_view name : {"reasoning_effort", "thinking", "enable_thinking", "reasoning"}) {
    if (fields.asks_for(name))
      throw invalid_parameter(name, "is not implemented for 'prompt'; send 'messages'",
                              core::Fault::unsupported);
  }
}

bool read_shows_reasoning(Fields& fields) {
  std::optional<Fields> reasoning = fields.object("reasoning");
  const bool is_excluded = reasoning && reasoning->boolean("exclude").value_or(false);
  return fields.boolean("include_reasoning").value_or(true) && !is_excluded;
}

std::optional<std::string> read_earlier_reasoning(Fields& message) {
  std::optional<std::string> text;
  for (const std::string_view name : {"reasoning_content", "reasoning"}) {
    if (auto given = message.string(name)) text = std::move(given);
    if (text && !text->empty()) return text;
  }
  const auto add = [&](const std::string& piece) { text = std::move(text).value_or("") + piece; };
  // Any other type, such as the encrypted reasoning of another vendor's model, has no text for a template.
  for (Fields& detail : message.objects("reasoning_details")) {
    const std::optional<std::string> type = detail.string("type");
    if (type == "reasoning.text") add(detail.string("text").value_or(""));
    if (type == "reasoning.summary") add(detail.string("summary").value_or(""));
  }
  const OrderedJson* content = message.find("content");
  if ((text && !text->empty()) || content == nullptr || !content->is_array()) return text;
  for (Fields& part : message.objects("content")) {
    if (is_reasoning_part(part)) add(text_of_reasoning_part(part));
  }
  return text;
}

}  // namespace cleave::openai
