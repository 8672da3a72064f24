#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/anthropic/request.hpp"
#include "server/core/tool_fields.hpp"
#include "text/chat/call_arguments.hpp"

namespace cleave::anthropic {
namespace {

core::Tool read_client_tool(Fields& declaration) {
  const std::string type = declaration.string("type").value_or("custom");
  if (type == "custom") return core::read_tool(declaration, "input_schema");
  throw core::invalid_parameter(
      declaration.path_of("type"),
      fmt::format("is {}, a tool that only Anthropic's models and servers have; leave it "
                  "out, or declare a tool with an 'input_schema'",
                  core::quote(type)),
      core::Fault::unsupported);
}

std::optional<std::string> read_description(Fields& declaration) {
  std::optional<std::string> description = declaration.string("description");
  for (const Fields& example : declaration.objects("input_examples"))
    description = std::move(description).value_or("") + "\nExample: " + chat::template_json(example.json());
  return description;
}

}  // namespace

DeferredTools read_tools(Fields& fields, core::ChatBuilder& chat) {
  DeferredTools deferred;
  for (Fields& declaration : fields.objects("tools", core::kMaxTools)) {
    core::Tool tool = read_client_tool(declaration);
    if (declaration.boolean("defer_loading").value_or(false)) {
      deferred.emplace(tool.name, declaration);
    } else {
      chat.add_tool(std::move(tool), read_description(declaration));
    }
  }
  return deferred;
}

std::string read_tool_reference(Fields& block, DeferredTools& deferred, core::ChatBuilder& chat) {
  std::string name = block.required_string("tool_name");
  auto found = deferred.extract(name);
  if (!found) return name;
  return chat::template_json(
      chat.add_unlisted_tool(read_client_tool(found.mapped()), read_description(found.mapped())));
}

core::ToolChoice read_tool_choice(Fields& fields, const std::vector<core::Tool>& tools) {
  std::optional<Fields> choice = fields.object("tool_choice");
  if (!choice) return core::choose_any_tool(tools, /*is_required=*/false, /*allows_several=*/true);
  const std::string type = choice->required_string("type");
  if (type == "none") return {};
  if (type == "tool") return core::choose_one_tool(tools, core::read_tool_reference(*choice));
  if (type != "auto" && type != "any") choice->refuse("type", R"("auto", "any", "tool" or "none")");
  return core::choose_any_tool(tools, type == "any",
                               !choice->boolean("disable_parallel_tool_use").value_or(false));
}

}  // namespace cleave::anthropic
