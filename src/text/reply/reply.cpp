#include "text/reply/reply.hpp"

#include <utility>

namespace cleave::reply {

void Reply::add(ToolCallDelta piece) {
  if (!calls.empty() && calls.back().index == piece.index) {
    calls.back().arguments += piece.arguments;
  } else {
    calls.push_back(std::move(piece));
  }
}

void Reply::append(Reply next) {
  reasoning += next.reasoning;
  content += next.content;
  for (ToolCallDelta& piece : next.calls) add(std::move(piece));
}

}  // namespace cleave::reply
