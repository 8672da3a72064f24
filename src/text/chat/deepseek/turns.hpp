#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/chat/deepseek/encoding.hpp"
#include "text/chat/deepseek/request_field.hpp"

namespace cleave::chat::deepseek {

enum class Role { system, developer, user, assistant, latest_reminder, tool };

/// The tools and response formats that a system or developer turn declares.
struct Declarations {
  std::vector<std::string> tool_schemas;  // each a line of JSON
  std::vector<std::string> response_schemas;
};

struct Turn {
  Role role;
  std::string text;
  Declarations declared;
  std::optional<std::string> reasoning;
  std::string tool_calls;  // in DSML
  std::string task;        // one of kTasks, or empty
  bool has_eos = true;

  bool is_user_or_developer() const { return role == Role::user || role == Role::developer; }
};

/// A developer message that opens the conversation is the system prompt, as OpenAI's clients mean it.
/// Adjacent tool messages make one turn, with the results in the order of their calls.
std::vector<Turn> read_turns(const RequestField& messages, const Encoding& encoding);

/// Adds the `tools` and `response_format` of `object`, where it has them and they are new.
void read_declarations(const RequestField& object, Declarations& declared);

}  // namespace cleave::chat::deepseek
