#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/reply/tool_parsers.hpp"

// What the tool parsers share.
namespace cleave::reply {

using Step = ToolParser::Step;

constexpr std::size_t kMaxNameBytes = 1024;

/// Takes a name and the `end` that follows it on the same line.
inline Step take_name(Scanner& scanner, std::string_view end, std::string& name) {
  const std::string_view window = scanner.rest().substr(0, kMaxNameBytes);
  const std::size_t size = window.find(end);
  if (window.find('\n') < size) return Step::malformed;
  if (size == std::string_view::npos)
    return window.size() < kMaxNameBytes ? Step::needs_input : Step::malformed;
  name = scanner.take(size);
  scanner.accept(end);
  return Step::advanced;
}

/// Takes a name that runs up to the next tag or line, and may start on a line of its own.
inline Step take_undelimited_name(Scanner& scanner, std::string& name) {
  scanner.take_any_of("\r\n");
  const std::string_view window = scanner.rest().substr(0, kMaxNameBytes);
  const std::size_t size = window.find_first_of("<\r\n");
  if (size == std::string_view::npos)
    return window.size() < kMaxNameBytes ? Step::needs_input : Step::malformed;
  name = scanner.take(size);
  return Step::advanced;
}

/// Skips white space, after which one of `markers` must come.
inline Step expect_marker(Scanner& scanner, std::span<const std::string_view> markers) {
  scanner.take_any_of(kWhiteSpace);
  const std::optional<bool> is_there = scanner.is_at(markers);
  if (!is_there) return Step::needs_input;
  return *is_there ? Step::advanced : Step::malformed;
}

/// Skips the white space between calls, then consumes the start of a call or the end of the block.
inline Step find_call(Scanner& scanner, std::string_view start, std::string_view closer) {
  scanner.take_any_of(kWhiteSpace);
  if (scanner.accept(start)) return Step::advanced;
  if (scanner.accept(closer)) return Step::closed;
  return scanner.is_partial(start) || scanner.is_partial(closer) ? Step::needs_input : Step::malformed;
}

/// A parser whose state is the member function that takes the next step.
template <typename Parser>
class StateMachine : public ToolParser {
 public:
  Step step(ParseContext& context) final { return (static_cast<Parser*>(this)->*state_)(context); }

 private:
  friend Parser;
  using State = Step (Parser::*)(ParseContext&);

  explicit StateMachine(State first) : state_(first) {}

  /// Changes the state only if the step has advanced.
  Step then(Step outcome, State state) {
    if (outcome == Step::advanced) state_ = state;
    return outcome;
  }
  Step go_to(State state) { return then(Step::advanced, state); }

  State state_;
};

}  // namespace cleave::reply
