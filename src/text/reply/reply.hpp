#pragma once

#include <string>
#include <vector>

namespace cleave::reply {

/// More of one tool call. The pieces of its arguments join to JSON text, if the model wrote that.
struct CallPiece {
  int index = 0;
  std::string name;  // in the call's first piece, and only there
  std::string arguments;

  bool operator==(const CallPiece&) const = default;
};

/// An assistant's message without its markup, or what is new in one.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<CallPiece> calls;  // at most one piece for each

  void add(CallPiece piece);
  void append(Reply next);

  bool operator==(const Reply&) const = default;
};

}  // namespace cleave::reply
