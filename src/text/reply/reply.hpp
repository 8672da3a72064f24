#pragma once

#include <string>
#include <vector>

namespace cleave::reply {

/// A delta of one tool call. Its `arguments` concatenate to JSON text, if the model wrote valid JSON.
struct ToolCallDelta {
  int index = 0;
  std::string name;  // in the call's first piece, and only there
  std::string arguments;
  std::string id_suffix;  // beside the name; see CallStyle

  bool operator==(const ToolCallDelta&) const = default;
};

/// An assistant's message with its markup parsed away, or a streamed delta of one.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallDelta> calls;  // at most one delta for each call

  void add(ToolCallDelta piece);
  void append(Reply next);

  bool operator==(const Reply&) const = default;
};

}  // namespace cleave::reply
