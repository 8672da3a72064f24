#include <map>
#include <set>
#include <utility>

#include "server/openai/request.hpp"

namespace cleave::openai {
namespace {

using core::Tool;

std::vector<Tool> read_tools(Fields& fields) {
  std::vector<Tool> tools;
  for (Fields& entry : fields.objects("tools", core::kMaxTools)) {
    Fields function = read_function(entry);
    std::string name = function.required_string("name");
    core::check_tool_name(name, function.path_of("name"));
    function.string("description");  // only to check its type
    tools.push_back({.name = std::move(name),
                     .schema = function.object("parameters"),
                     .schema_param = function.path_of("parameters"),
                     .is_strict = function.boolean("strict").value_or(false)});
  }
  return tools;
}

/// The declared tools that `references` name, each once.
std::vector<Tool> pick(const std::vector<Tool>& declared, std::vector<Fields> references) {
  std::map<std::string_view, const Tool*> by_name;
  for (const Tool& tool : declared) by_name.emplace(tool.name, &tool);
  std::set<const Tool*> seen;
  std::vector<Tool> picked;
  for (Fields& reference : references) {
    Fields function = read_function(reference);
    const auto found = by_name.find(function.required_string("name"));
    if (found == by_name.end()) function.refuse("name", "the name of one of 'tools'");
    if (seen.insert(found->second).second) picked.push_back(*found->second);
  }
  return picked;
}

void read_choice_object(Fields object, ToolChoice& choice) {
  if (object.string("type") != "allowed_tools") {
    choice.callable = pick(choice.declared, {object});
    choice.is_required = true;
    choice.allows_several = false;
    return;
  }
  Fields allowed = object.required_object("allowed_tools");
  const std::string mode = allowed.required_string("mode");
  if (mode != "auto" && mode != "required") allowed.refuse("mode", R"("auto" or "required")");
  choice.callable = pick(choice.declared, allowed.objects("tools", core::kMaxTools));
  if (choice.callable.empty())
    throw invalid_parameter(allowed.path_of("tools"), "must name one or more tools");
  choice.is_required = mode == "required";
}

}  // namespace

Fields read_function(Fields& owner) {
  if (owner.string("type").value_or("function") != "function") {
    owner.refuse("type", R"("function", as no other type is implemented)");
  }
  return owner.required_object("function");
}

ToolChoice read_tool_choice(Fields& fields) {
  ToolChoice choice{.param = "tools",
                    .declared = read_tools(fields),
                    .allows_several = fields.boolean("parallel_tool_calls").value_or(true)};
  if (fields.has_object("tool_choice")) {
    read_choice_object(fields.required_object("tool_choice"), choice);
    return choice;
  }
  const std::string mode = fields.string("tool_choice").value_or("auto");
  if (mode == "none") return {};
  if (mode != "auto" && mode != "required") {
    fields.refuse("tool_choice", R"("none", "auto", "required" or an object)");
  }
  choice.is_required = mode == "required";
  if (choice.is_required && choice.declared.empty()) {
    throw invalid_parameter("tool_choice", "is \"required\", but there are no 'tools'");
  }
  choice.callable = choice.declared;
  return choice;
}

}  // namespace cleave::openai
