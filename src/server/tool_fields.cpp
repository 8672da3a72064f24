#include "server/tool_fields.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "server/api_error.hpp"

namespace cleave::server {
namespace {

constexpr std::size_t kMaxTools = 4096;
constexpr std::size_t kMaxNameBytes = 256;

// Every format writes a name as it is, between quotes or markers.
bool can_be_written(const std::string& name) {
  const auto is_awkward = [](unsigned char c) {
    return c < ' ' || c == '"' || c == '\\' || c == '<' || c == '{';
  };
  return !name.empty() && name.size() <= kMaxNameBytes && std::ranges::none_of(name, is_awkward);
}

std::vector<Tool> read_tools(Fields& fields) {
  std::vector<Tool> tools;
  for (Fields& entry : fields.objects("tools", kMaxTools)) {
    Fields function = read_function(entry);
    std::string name = function.required_string("name");
    if (!can_be_written(name)) {
      throw invalid_parameter(
          function.path_of("name"),
          fmt::format(R"(must be 1 to {} bytes, without a control character, ", \, < or {{)", kMaxNameBytes));
    }
    // Read here for their types alone.
    function.string("description");
    function.object("parameters");
    function.boolean("strict");
    tools.push_back({std::move(name), std::move(function)});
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
  choice.callable = pick(choice.declared, allowed.objects("tools", kMaxTools));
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
  ToolChoice choice{.declared = read_tools(fields),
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

}  // namespace cleave::server
