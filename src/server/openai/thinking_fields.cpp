#include <algorithm>
#include <initializer_list>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/openai/request.hpp"
#include "text/chat/thinking.hpp"

namespace cleave::openai {
namespace {

/// A setting that several fields can give, as long as they agree.
template <typename Value>
struct Setting {
  std::optional<Value> value;
  std::string param;

  void set(std::optional<Value> given, std::string by) {
    if (!given) return;
    if (value && value != given) throw invalid_parameter(param, fmt::format("contradicts '{}'", by));
    value = std::move(given);
    param = std::move(by);
  }
};

struct ThinkingRequest {
  Setting<bool> thinks;
  Setting<std::string> effort;

  void read_effort(Fields& owner, std::string_view name) {
    if (owner.asks_for(name)) effort.set(owner.required_string(name), owner.path_of(name));
  }
};

core::ApiError unsupported(std::string_view param, std::string_view complaint) {
  return invalid_parameter(param, complaint, core::Fault::unsupported);
}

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
  allow_only(reasoning, {"enabled", "effort", "exclude"});
  request.read_effort(reasoning, "effort");
  request.thinks.set(reasoning.boolean("enabled"), reasoning.path_of("enabled"));
}

/// Asking a model without a switch for what it does anyway is not an error.
void check_switch(const chat::TemplateCapabilities& capabilities, bool thinks, std::string_view param) {
  if (capabilities.has_thinking_switch || capabilities.always_thinks == thinks) return;
  throw unsupported(
      param, fmt::format("cannot turn thinking {} for this model; leave it out", thinks ? "on" : "off"));
}

}  // namespace

void read_thinking_fields(Fields& fields, const ServedModel& model, OrderedJson& variables) {
  ThinkingRequest request;
  auto& [thinks, effort] = request;
  request.read_effort(fields, "reasoning_effort");
  thinks.set(fields.boolean("enable_thinking"), "enable_thinking");
  if (const auto thinking = fields.object("thinking")) read_deepseek_thinking(*thinking, request);
  if (const auto reasoning = fields.object("reasoning")) read_openrouter_reasoning(*reasoning, request);

  if (const std::optional<std::string> level = effort.value) {
    if (const auto complaint = core::effort_complaint(model, *level))
      throw unsupported(effort.param, *complaint);
    variables["reasoning_effort"] = model.template_capabilities.nearest_effort(*level);
  }
  if (const std::optional<bool> wanted = thinks.value) {
    check_switch(model.template_capabilities, *wanted, thinks.param);
    // Clients send their usual effort beside a switch that is off, so only the reverse is a contradiction.
    if (variables.value("reasoning_effort", OrderedJson()) == "none")
      thinks.set(false, effort.value ? effort.param : "chat_template_kwargs.reasoning_effort");
    for (const char* name : chat::kThinkingSwitches) {
      if (variables[name].is_boolean())
        thinks.set(variables[name].get<bool>(), fmt::format("chat_template_kwargs.{}", name));
      variables[name] = *wanted;
    }
  }
  core::set_thinking(variables);
}

void refuse_thinking_fields(Fields& fields) {
  for (const std::string_view name : {"reasoning_effort", "thinking", "enable_thinking", "reasoning"}) {
    if (fields.asks_for(name)) throw unsupported(name, "is not implemented for 'prompt'; send 'messages'");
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
  // Any other type, such as the encrypted reasoning of another vendor's model, has no text for a template.
  for (Fields& detail : message.objects("reasoning_details")) {
    const std::optional<std::string> type = detail.string("type");
    if (type != "reasoning.text" && type != "reasoning.summary") continue;
    if (!text) text.emplace();
    *text += detail.string(type == "reasoning.text" ? "text" : "summary").value_or("");
  }
  return text;
}

}  // namespace cleave::openai
