#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/chat/chat_encoder.hpp"
#include "text/reply/reply_parser.hpp"

namespace cleave::chat {

/// A tool's result within a user's message, for a template that takes no tool messages.
constexpr std::string_view kToolResponse = "<tool_response>\n{}\n</tool_response>";

/// What a chat template supports of tools, roles and reasoning. Templates do not declare this, so it is found
/// by rendering probe conversations. `render_chat` fills in for what is missing.
struct TemplateCapabilities {
  enum class Arguments { not_rendered, object, string };
  /// Where the template renders system messages.
  enum class SystemRole { anywhere, first_only, unsupported };

  /// The tool call format. A model without a known format of its own is prompted to use Hermes'.
  const reply::ToolCallFormat* calls = &reply::call_formats().hermes;
  bool has_native_tool_calls = false;  // `calls` is the model's own format, and it takes tool messages
  bool renders_tools = false;          // it renders the variable `tools`
  /// The type in which it takes the arguments of earlier tool calls, if it renders those. Text, if either.
  Arguments call_arguments = Arguments::not_rendered;
  bool requires_null_content = false;  // it renders tool calls only if the message's content is null
  reply::LineBreaks line_breaks;
  bool has_thinking_switch = false;  // `enable_thinking` or `thinking`
  bool opens_reasoning = false;      // it ends a prompt with `<think>`, if that switch allows
  bool renders_documents = false;    // it renders the variable `documents`
  bool renders_history = false;      // it renders earlier messages, and not only the last
  SystemRole system_role = SystemRole::anywhere;
  /// The values of `reasoning_effort` that it understands, in rising order. Empty if it names no levels.
  std::vector<std::string_view> efforts;

  /// Whether no variable turns thinking off.
  bool must_think() const { return !has_thinking_switch && (opens_reasoning || !efforts.empty()); }
  /// The lowest of `efforts` that is at least `wanted`, or else the highest. "none" is not a level.
  std::string_view nearest_effort(std::string_view wanted) const;
};

/// Throws if the encoder renders no message at all, as an empty template does.
TemplateCapabilities probe_capabilities(const ChatEncoder& encoder);

/// The `phrases` for ChatTokenizer: all text that the encoder or Cleave writes or compares against.
std::vector<std::string> fixed_phrases(const ChatEncoder& encoder, const TemplateCapabilities& capabilities);

/// Whether the reply to `prompt` starts inside reasoning. `continued` is the end of a continued message.
reply::Reasoning reasoning_after(std::string_view prompt, std::string_view continued, bool has_think_tokens);

}  // namespace cleave::chat
