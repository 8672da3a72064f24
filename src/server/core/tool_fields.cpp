#include "server/core/tool_fields.hpp"

#include <map>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/core/api_error.hpp"

namespace cleave::core {
namespace {

/// The declared tools that `references` name, each once.
std::vector<Tool> pick_tools(const std::vector<Tool>& declared,
                             const std::vector<ToolReference>& references) {
  std::map<std::string_view, const Tool*> by_name;
  for (const Tool& tool : declared) by_name.emplace(tool.name, &tool);
  std::set<const Tool*> seen;
  std::vector<Tool> picked;
  for (const auto& [name, param] : references) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) refuse_value(param, "the name of one of 'tools'", name);
    if (seen.insert(found->second).second) picked.push_back(*found->second);
  }
  return picked;
}

ToolChoice read_allowed_tools(Fields allowed, ToolChoice choice, const ToolChoiceSpelling& spelling) {
  const std::string mode = allowed.required_string("mode");
  if (mode != "auto" && mode != "required") allowed.refuse("mode", R"("auto" or "required")");
  std::vector<ToolReference> references;
  for (Fields& tool : allowed.objects("tools", kMaxTools))
    references.push_back(spelling.read_reference(tool));
  if (references.empty()) throw invalid_parameter(allowed.path_of("tools"), "must name one or more tools");
  choice.callable = pick_tools(choice.declared, references);
  choice.is_required = mode == "required";
  return choice;
}

}  // namespace

Tool read_tool(Fields& declaration, std::string_view schema_name) {
  std::string name = declaration.required_string("name");
  check_tool_name(name, declaration.path_of("name"));
  declaration.string("description");  // only to check its type
  return {.name = std::move(name),
          .schema = declaration.object(schema_name),
          .schema_param = declaration.path_of(schema_name),
          .is_strict = declaration.boolean("strict").value_or(false)};
}

ToolReference read_tool_reference(Fields& owner) {
  return {owner.required_string("name"), owner.path_of("name")};
}

ToolChoice choose_any_tool(std::vector<Tool> declared, bool is_required, bool allows_several) {
  if (is_required && declared.empty())
    throw invalid_parameter("tool_choice", "requires a call, but there are no 'tools'");
  return {.param = "tools",
          .declared = declared,
          .callable = std::move(declared),
          .is_required = is_required,
          .allows_several = allows_several};
}

ToolChoice choose_one_tool(std::vector<Tool> declared, const ToolReference& tool) {
  ToolChoice choice =
      choose_any_tool(pick_tools(declared, {tool}), /*is_required=*/true, /*allows_several=*/false);
  choice.declared = std::move(declared);
  return choice;
}

ToolChoice read_tool_choice(Fields& fields, std::vector<Tool> declared, const ToolChoiceSpelling& spelling) {
  const bool allows_several = fields.boolean("parallel_tool_calls").value_or(true);
  if (fields.has_object("tool_choice")) {
    Fields object = fields.required_object("tool_choice");
    if (object.string("type") != "allowed_tools")
      return choose_one_tool(std::move(declared), spelling.read_reference(object));
    return read_allowed_tools(spelling.allowed_tools(object),
                              choose_any_tool(std::move(declared), /*is_required=*/false, allows_several),
                              spelling);
  }
  const std::string mode = fields.string("tool_choice").value_or("auto");
  if (mode == "none") return {};
  if (mode != "auto" && mode != "required")
    fields.refuse("tool_choice", R"("none", "auto", "required" or an object)");
  return choose_any_tool(std::move(declared), mode == "required", allows_several);
}

}  // namespace cleave::core
