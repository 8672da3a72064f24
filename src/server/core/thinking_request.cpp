#include "server/core/thinking_request.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "server/core/prompt.hpp"
#include "text/chat/thinking.hpp"

namespace cleave::core {
namespace {

void set_effort(const chat::TemplateCapabilities& capabilities, const std::string& level,
                std::string_view param, OrderedJson& variables) {
  if (std::ranges::count(chat::kEfforts, level) == 0) {
    throw invalid_parameter(param, fmt::format("must be one of {}", fmt::join(chat::kEfforts, ", ")),
                            Fault::unsupported);
  }
  if (level == "none" && capabilities.must_think())
    throw invalid_parameter(param, R"(cannot turn thinking off for this model; ask for "low")",
                            Fault::unsupported);
  if (capabilities.has_thinking_switch || !capabilities.efforts.empty())
    variables["reasoning_effort"] = capabilities.nearest_effort(level);
}

}  // namespace

void ThinkingRequest::read_effort(Fields& owner, std::string_view name) {
  if (owner.asks_for(name)) effort.set(owner.required_string(name), owner.path_of(name));
}

void ThinkingRequest::read_common(Fields& fields) {
  read_effort(fields, "reasoning_effort");
  thinks.set(fields.boolean("enable_thinking"), "enable_thinking");
}

void ThinkingRequest::apply(const ServedModel& model, OrderedJson& variables) {
  const chat::TemplateCapabilities& capabilities = model.template_capabilities;
  if (effort.value) set_effort(capabilities, *effort.value, effort.param, variables);
  if (thinks.value == false && capabilities.must_think()) {
    throw invalid_parameter(thinks.param, "cannot turn thinking off for this model; leave it out",
                            Fault::unsupported);
  }
  // "Off" goes to every template, in case it has a switch that the probe did not find.
  if (const std::optional<bool> wanted = thinks.value;
      wanted && (capabilities.has_thinking_switch || !*wanted)) {
    // Clients send their usual effort beside a switch that is off, so only the reverse is a contradiction.
    if (variables.value("reasoning_effort", OrderedJson()) == "none")
      thinks.set(false, effort.value ? effort.param : "chat_template_kwargs.reasoning_effort");
    for (const char* name : chat::kThinkingSwitches) {
      if (variables[name].is_boolean())
        thinks.set(variables[name].get<bool>(), fmt::format("chat_template_kwargs.{}", name));
      variables[name] = *wanted;
    }
  }
  set_thinking(variables);
}

}  // namespace cleave::core
