#include "server/responses/tools.hpp"

#include <utility>

#include <nlohmann/json.hpp>

#include "server/core/api_error.hpp"
#include "server/core/tool_fields.hpp"
#include "text/chat/call_arguments.hpp"
#include "text/chat/client_json.hpp"

namespace cleave::responses {
namespace {

constexpr const char* kCustomArgument = "input";

/// Refuses every tool that the client does not run and describe itself.
bool read_is_custom(Fields& tool) {
  const std::string type = tool.required_string("type");
  if (type == "function" || type == "custom") return type == "custom";
  const char* way_out = type.starts_with("web_search") ? R"( (in Codex, set web_search = "disabled"))" : "";
  throw core::invalid_parameter(
      tool.path_of("type"),
      fmt::format("is {}, a tool that only OpenAI's models and servers have; leave it out{}",
                  core::quote(type), way_out),
      core::Fault::unsupported);
}

/// A regular expression is enforced, as a strict tool's pattern. A Lark grammar is only shown to the model.
void set_custom_schema(Fields& declaration, core::Tool& tool) {
  OrderedJson input = {{"type", "string"}};
  tool.schema_param = declaration.path_of("format");
  std::optional<Fields> format = declaration.object("format");
  if (format && format->required_string("type") != "text") {
    if (format->string("type") != "grammar") format->refuse("type", R"("text" or "grammar")");
    const std::string syntax = format->required_string("syntax");
    const std::string definition = format->required_string("definition");
    if (syntax == "regex") {
      input["pattern"] = fmt::format("^(?:{})$", definition);
      tool.is_strict = true;
    } else if (syntax == "lark") {
      input["description"] = "Text that follows this Lark grammar:\n" + definition;
    } else {
      format->refuse("syntax", R"("lark" or "regex")");
    }
  }
  const OrderedJson schema = {{"type", "object"},
                              {"properties", {{kCustomArgument, std::move(input)}}},
                              {"required", OrderedJson::array({kCustomArgument})},
                              {"additionalProperties", false}};
  tool.schema = Fields::parse(dump_json(schema), tool.schema_param);
}

/// `preface` goes before the tool's own description.
void add_tool(Fields& declaration, const std::optional<std::string>& name_space, const std::string& preface,
              core::ChatBuilder& chat, ToolTable& table) {
  const bool is_custom = read_is_custom(declaration);
  core::Tool tool = core::read_tool(declaration);
  if (is_custom) set_custom_schema(declaration, tool);
  const ClientTool known{tool.name, name_space, is_custom};
  tool.name = known.name_for_model();
  core::check_tool_name(tool.name, declaration.path_of("name"));
  if (!table.emplace(tool.name, known).second) declaration.refuse("name", "a name that no other tool has");
  std::optional<std::string> description = declaration.string("description");
  if (!preface.empty()) description = fmt::format("{}\n\n{}", preface, description.value_or(""));
  chat.add_tool(std::move(tool), description);
}

core::ToolReference read_flat_reference(Fields& reference) {
  read_is_custom(reference);  // only to check its type
  return {read_name_for_model(reference), reference.path_of("name")};
}

constexpr core::ToolChoiceSpelling kFlat{.read_reference = read_flat_reference,
                                         .allowed_tools = [](Fields& choice) { return choice; }};

}  // namespace

std::string ClientTool::name_for_model() const {
  // A tool without a namespace is in this one.
  return !name_space || name_space == "functions" ? name : fmt::format("{}__{}", *name_space, name);
}

void read_tools(Fields& owner, core::ChatBuilder& chat, ToolTable& table) {
  for (Fields& entry : owner.objects("tools", core::kMaxTools)) {
    if (entry.string("type") != "namespace") {
      add_tool(entry, std::nullopt, "", chat, table);
      continue;
    }
    const std::string name_space = entry.required_string("name");
    core::check_tool_name(name_space, entry.path_of("name"));
    // The model reads the namespace's description once, with its first tool.
    std::string preface = entry.string("description").value_or("");
    for (Fields& member : entry.objects("tools", core::kMaxTools))
      add_tool(member, name_space, std::exchange(preface, {}), chat, table);
  }
}

core::ToolChoice read_tool_choice(Fields& fields, const core::ChatBuilder& chat) {
  return core::read_tool_choice(fields, chat.tools(), kFlat);
}

std::string read_name_for_model(Fields& owner) {
  return ClientTool{owner.required_string("name"), owner.string("namespace")}.name_for_model();
}

std::string custom_arguments(const std::string& input) {
  return chat::template_json({{kCustomArgument, input}});
}

std::string custom_input(const std::string& arguments) {
  const std::optional<OrderedJson> parsed = chat::try_parse_client_json(arguments);
  const bool has_one = parsed && parsed->is_object() && parsed->size() == 1 && parsed->front().is_string();
  return has_one ? parsed->front().get<std::string>() : arguments;
}

}  // namespace cleave::responses
