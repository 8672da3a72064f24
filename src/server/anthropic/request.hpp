#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/core/chat_builder.hpp"
#include "server/core/service.hpp"

namespace cleave::anthropic {

using core::Fields;

/// A call's `input` must be an object, so any other arguments become the only member of one, under the name
/// that Anthropic's manual gives it.
constexpr const char* kInvalidJson = "INVALID_JSON";

/// A request for a message, with the options that only change how its reply is written.
struct Request : core::CompletionRequest {
  bool omits_thinking = false;        // which then travels in the block's signature
  std::set<std::string> eager_tools;  // whose input streams before it is known to be JSON
};

/// Throws an ApiError that names the field at fault.
Request read_request(Fields& fields, core::Service& service, const core::Call& call);
/// The part of that which decides the prompt.
core::ChatRequest read_chat(Fields& fields, const core::ServedModel& model);

// tools.cpp:
/// The declarations of tools with `defer_loading`, by name. The model learns of one where a result refers to
/// it, so the start of the prompt stays in the prefix cache.
using DeferredTools = std::map<std::string, Fields>;

/// Adds the other `tools` to the chat.
DeferredTools read_tools(Fields& fields, core::ChatBuilder& chat);
/// The text of a `tool_reference` block: the first time a deferred tool's definition, and otherwise the name.
std::string read_tool_reference(Fields& block, DeferredTools& deferred, core::ChatBuilder& chat);
core::ToolChoice read_tool_choice(Fields& fields, const std::vector<core::Tool>& tools);

// messages.cpp:
/// Reads `system` and `messages`.
void read_messages(Fields& fields, DeferredTools deferred, core::ChatBuilder& chat);

}  // namespace cleave::anthropic
