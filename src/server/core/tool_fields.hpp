#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/core/fields.hpp"
#include "server/core/reply_grammar.hpp"

// What the APIs' fields `tools` and `tool_choice` have in common.
namespace cleave::core {

/// Reads `name`, `strict` and the schema of the arguments.
Tool read_tool(Fields& declaration, std::string_view schema_name = "parameters");

/// A tool's name in a `tool_choice`.
struct ToolReference {
  std::string name;
  std::string param;
};

ToolReference read_tool_reference(Fields& owner);

/// The reply may call any of `declared` or, if it `is_required` to, must call one.
ToolChoice choose_any_tool(std::vector<Tool> declared, bool is_required, bool allows_several);
/// The reply is one call of this tool.
ToolChoice choose_one_tool(std::vector<Tool> declared, const ToolReference& tool);

/// Where OpenAI's two APIs differ in a `tool_choice`: chat completions nest what Responses write flat.
struct ToolChoiceSpelling {
  ToolReference (*read_reference)(Fields& reference);
  Fields (*allowed_tools)(Fields& choice);
};

/// Reads OpenAI's `tool_choice` and `parallel_tool_calls`. With "none", it is as if there were no tools.
ToolChoice read_tool_choice(Fields& fields, std::vector<Tool> declared, const ToolChoiceSpelling& spelling);

}  // namespace cleave::core
