#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/reply/call_format.hpp"
#include "text/reply/reply.hpp"
#include "text/reply/scanner.hpp"
#include "text/reply/value_types.hpp"

namespace cleave::reply {

/// The state that ReplyParser shares with its tool parser: the unparsed text, and the delta to return. A call
/// is emitted as soon as it is known to be one. Until then the scanner keeps the consumed text, which may
/// yet become content.
class ParseContext {
 public:
  /// Null for a tool that the request did not declare.
  const ArgumentTypes* find_tool(std::string_view name) const;
  void open_call(std::string name, CallStyle style = {});
  void add_arguments(std::string_view text);
  void close_call();

  bool is_in_call() const { return opened_ > closed_; }
  int opened_calls() const { return opened_; }
  int closed_calls() const { return closed_; }

  std::shared_ptr<const KnownTools> tools;
  Scanner scanner;
  Reply delta;

 private:
  int opened_ = 0;
  int closed_ = 0;
  bool has_arguments_ = false;
};

/// A tool parser for one block of calls, starting after its opener. It tolerates models' common mistakes.
class ToolParser {
 public:
  enum class Step {
    advanced,
    needs_input,  // it cannot continue without more text
    closed,       // the block is over
    malformed     // the block is over, and what was consumed since the last call is content
  };

  virtual ~ToolParser() = default;

  virtual Step step(ParseContext& context) = 0;
  /// Called if the reply ends within a call.
  virtual void end_call(ParseContext& context) { context.close_call(); }
};

std::unique_ptr<ToolParser> make_tool_parser(const ToolCallFormat& format, std::string_view opener);
std::unique_ptr<ToolParser> make_tagged_tool_parser(const ToolCallFormat& format, std::string_view opener);

}  // namespace cleave::reply
