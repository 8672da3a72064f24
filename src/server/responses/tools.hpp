#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/core/chat_builder.hpp"

// Models know only functions with plain names. So a tool in a namespace gets a longer name, and a custom
// tool, which takes free text, becomes a function whose one argument is that text.
namespace cleave::responses {

using core::Fields;

/// A tool as its client knows it.
struct ClientTool {
  std::string name;
  std::optional<std::string> name_space;
  bool is_custom = false;

  std::string name_for_model() const;
};

/// By the name that the model knows.
using ToolTable = std::map<std::string, ClientTool>;

/// Adds the `tools` of the request, or of an `additional_tools` item.
void read_tools(Fields& owner, core::ChatBuilder& chat, ToolTable& table);
core::ToolChoice read_tool_choice(Fields& fields, const core::ChatBuilder& chat);
/// Reads the `name` and `namespace` of a call or a choice.
std::string read_name_for_model(Fields& owner);

std::string custom_arguments(const std::string& input);
/// If the model did not write the one argument, its arguments as they are.
std::string custom_input(const std::string& arguments);

}  // namespace cleave::responses
