#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/core/fields.hpp"
#include "server/core/served_model.hpp"
#include "text/reply/reply_parser.hpp"

// Tools and structured output. Each `param` is the client's name for a field, for the errors about it.
namespace cleave::core {

constexpr std::size_t kMaxTools = 4096;

struct Tool {
  std::string name;
  std::optional<Fields> schema;  // of its arguments
  std::string schema_param;
  bool is_strict = false;
};

/// Throws unless a tool call can hold the name.
void check_tool_name(std::string_view name, std::string_view param);

/// Which tools a reply may or must call.
struct ToolChoice {
  std::string param;
  std::vector<Tool> declared;
  std::vector<Tool> callable;
  bool is_required = false;
  bool allows_several = true;
};

/// What a reply's content must be: one of `choices`, or JSON by `schema`, or else any JSON object.
struct AnswerFormat {
  std::string param;
  std::optional<Fields> schema;
  std::vector<std::string> choices;
  std::string description;  // of the schema, for the model
  bool is_strict = true;    // a keyword that cannot be enforced is refused, and not ignored
  bool is_shown = true;     // a chat's prompt has the schema
};

/// For ReplyFormat::tools. Throws grammar::NotQuick as `reply_grammar` does.
std::shared_ptr<const reply::KnownTools> known_tools(const ServedModel& model, const ToolChoice& tools,
                                                     bool must_be_quick);

/// For GenerationRequest::grammar; empty if the reply is unconstrained. Its reasoning always is. Throws
/// grammar::NotQuick if it `must_be_quick` and is not.
std::string reply_grammar(const ServedModel& model, const reply::ReplyFormat& reply_format,
                          const ToolChoice& tools, const std::optional<AnswerFormat>& answer,
                          bool must_be_quick);

}  // namespace cleave::core
