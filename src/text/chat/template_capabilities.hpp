#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/chat_encoder.hpp"
#include "text/reply/reply_parser.hpp"

namespace cleave::chat {

/// A tool's result within a user's message, for a template that takes no tool messages.
constexpr std::string_view kToolResponse = "<tool_response>\n{}\n</tool_response>";

/// What a model's encoder makes of tools, roles and reasoning. Templates declare none of it, so it is learnt
/// from trial conversations.
struct TemplateCapabilities {
  enum class Arguments { unwritten, object, text };
  /// Where system messages must be for it to write them.
  enum class System { anywhere, first, within_question };

  /// A model without a known format of its own is asked to use Hermes'.
  const reply::CallFormat* calls = &reply::call_formats().hermes;
  bool knows_tools = false;      // the format is the model's own, and so are tool messages
  bool describes_tools = false;  // given the variable `tools`
  /// The form in which it takes the arguments of earlier calls, if it writes those calls at all.
  Arguments arguments = Arguments::unwritten;
  bool writes_calls_only_without_content = false;
  bool has_thinking_switch = false;   // `enable_thinking` or `thinking`
  std::optional<bool> always_thinks;  // without that switch; nothing if the model decides
  bool takes_documents = false;
  bool keeps_history = false;  // and not, say, the last message alone
  System system = System::anywhere;
};

/// Throws if the encoder writes no message at all, as an empty template does.
TemplateCapabilities probe_capabilities(const ChatEncoder& encoder);

/// All that is no client's text in a prompt, or that the way to one looks for: see ChatTokenizer.
std::vector<std::string> fixed_phrases(const ChatEncoder& encoder, const TemplateCapabilities& capabilities);

/// Where the reply to a prompt starts. `continued` is the end of the message that it continues, if any.
reply::Reasoning reasoning_after(std::string_view prompt, std::string_view continued, bool has_think_tokens);

}  // namespace cleave::chat
