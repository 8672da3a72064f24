#pragma once

#include <string>
#include <vector>

#include "server/fields.hpp"

namespace cleave::server {

struct Tool {
  std::string name;
  Fields function;  // as the client declared it
};

/// What a chat request says of tools. With `tool_choice: "none"`, it is as if there were none.
struct ToolChoice {
  std::vector<Tool> declared;
  std::vector<Tool> callable;
  bool is_required = false;
  bool allows_several = true;
};

/// Reads `tools`, `tool_choice` and `parallel_tool_calls`.
ToolChoice read_tool_choice(Fields& fields);

/// The member `function` of a tool, a call or a choice, having checked its `type`.
Fields read_function(Fields& owner);

}  // namespace cleave::server
