#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/core/fields.hpp"
#include "server/core/prompt.hpp"

namespace cleave::core {

constexpr std::size_t kMaxMessages = 65536;

/// Builds a chat from the blocks or items in which an API lists a conversation. The reasoning, text and calls
/// that follow one another become one message of the assistant, as a chat completion has them.
class ChatBuilder {
 public:
  /// `param` is the field that holds the conversation, a literal.
  explicit ChatBuilder(std::string_view param) : param_(param) {}

  /// For any role but the assistant's and a tool's.
  void add_message(std::string_view role, std::string text);
  void add_reasoning(std::string_view text);
  void add_answer(std::string_view text);
  void add_call(std::string id, std::string name, std::string arguments);
  void add_result(std::string call_id, std::string text);

  /// Adds a tool that the prompt lists at its start.
  void add_tool(Tool tool, const std::optional<std::string>& description);
  /// Adds one that it does not list. Returns the tool's definition, for a message to hold.
  OrderedJson add_unlisted_tool(Tool tool, const std::optional<std::string>& description);
  const std::vector<Tool>& tools() const { return tools_; }

  /// `choice` is among `tools()`. Refuses a chat without a message.
  ChatRequest finish(ToolChoice choice) &&;

 private:
  OrderedJson& assistant_message();

  std::string_view param_;
  chat::Chat chat_;
  std::vector<Tool> tools_;
  bool follows_call_ = false;
};

/// An element of a message's `tool_calls`.
OrderedJson tool_call(std::string id, std::string name, std::string arguments);

/// Reads the `role` of one of OpenAI's messages, as the model knows it.
std::string read_role(Fields& message, const ServedModel& model);

/// A type of content part that holds text, and the member that has the text.
struct TextPart {
  std::string_view type;
  std::string_view member;  // empty for an image or a file, which is replaced by a note to the model
};

/// Clients mix up the parts of OpenAI's two APIs, so each takes both.
constexpr TextPart kOpenAiTextParts[] = {
    {"text", "text"}, {"input_text", "text"}, {"output_text", "text"}, {"refusal", "refusal"}};

/// The text of one part, which must be of one of the `types`.
std::string read_text_part(Fields& part, std::span<const TextPart> types);
/// Reads a string, or a list of parts, which are joined with line breaks. Null is the empty text.
std::string read_text(Fields& owner, std::string_view name, std::span<const TextPart> types);

/// Reads `arguments`, which are JSON text or an object.
std::string read_arguments(Fields& call);

/// Both vendors return reasoning in an opaque token that clients send back. Ours is the plain text behind a
/// tag, as there is nothing to hide from the client.
std::string reasoning_token(std::string_view reasoning);
/// Empty for another server's token.
std::string_view reasoning_in(std::string_view token);

}  // namespace cleave::core
