#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/chat/request_part.hpp"

namespace cleave::chat::dsv4 {

/// Tool messages become parts of a user's turn.
enum class Role { system, developer, user, assistant, latest_reminder, tool };

/// What a system or developer turn tells the model about its reply. Either may be empty.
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

  bool asks() const { return role == Role::user || role == Role::developer; }
};

/// A developer message that opens the conversation is the system prompt, as OpenAI's clients mean it.
/// Adjacent user and tool messages make one turn, with the results in the order of their calls.
std::vector<Turn> read_turns(const RequestPart& messages);

/// Adds the `tools` and `response_format` of `object`, where it has them and they are new.
void read_declarations(const RequestPart& object, Declarations& declared);

}  // namespace cleave::chat::dsv4
