#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/tool_parsers.hpp"

namespace cleave::reply {

/// Whether a reply starts inside a <think> block.
enum class Reasoning {
  absent,
  possible,  // the reply may open with <think>
  open,      // the prompt has opened it
};

/// Line breaks next to markup are dropped, except those that the template needs to write the reply again.
struct LineBreaks {
  bool are_kept_in_reasoning = false;                    // the template has none of its own around it
  std::size_t dropped_before_calls = std::string::npos;  // as many as the template puts after the content
};

/// Which markup the parser looks for. With none, the whole reply is content.
struct ReplyFormat {
  Reasoning reasoning = Reasoning::absent;
  const ToolCallFormat* calls = nullptr;
  bool ends_with_first_call = false;
  bool calls_exclude_content = false;  // once content has begun, an opener is content too
  std::shared_ptr<const KnownTools> tools;
  LineBreaks line_breaks;

  /// The markers that must reach the parser even if they are special tokens.
  std::vector<std::string_view> tokens() const;
};

/// The streaming reasoning parser and tool parser: splits a reply into reasoning, content and tool calls, in
/// linear time. The result does not depend on how the text is chunked, and never has part of a marker. Tool
/// calls inside the reasoning stay reasoning, unless the reply ends with them and without </think>.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyFormat& reply_format);

  Reply push(std::string_view text);
  /// Flushes the text that was held back as possible markup. Use `cut` for a truncated reply, in which that
  /// text would have become markup.
  Reply finish();
  /// Ends a truncated reply: flushes the reasoning that was held back as possible final tool calls.
  Reply cut();
  /// Flushes the content's trailing line breaks, if there are more than any format puts before its markup.
  std::string release_long_break();

  bool is_reasoning() const;
  bool has_calls() const { return context_.opened_calls() > 0; }
  /// Any further text is ignored.
  bool has_ended() const { return shape_.ends_with_first_call && context_.closed_calls() > 0; }

 private:
  /// Holds back the trailing line breaks of the reasoning or the content until text follows them.
  struct LineBreakBuffer {
    bool drops_leading_breaks = false;
    bool has_text = false;
    std::size_t held_breaks = 0;

    std::string pass(std::string_view text);
    std::string release(std::size_t still_held = 0);
  };
  enum class State { opening, reasoning, content, calls, after_calls };

  void parse_available();
  // Each returns whether there may be more to do with the text so far.
  bool step();
  bool read_opening();
  bool read_reasoning();
  bool read_content();
  bool read_calls();
  bool read_after_calls();

  void add_reasoning(std::string_view text);
  void release_reasoning(std::size_t kept_bytes);
  void finish_reasoning();
  void add_content(std::string_view text);

  ReplyFormat shape_;
  State state_;
  ParseContext context_;
  LineBreakBuffer reasoning_;
  LineBreakBuffer content_;
  std::unique_ptr<ToolParser> tool_parser_;
  int calls_before_block_ = 0;
  std::size_t bytes_since_content_ = 0;  // bytes pushed after the last content that is not white space

  /// Parses the reasoning as if it were content, to find where its trailing tool calls begin.
  std::unique_ptr<ReplyParser> lookahead_;
  std::string held_reasoning_;  // the reasoning from that point on
};

}  // namespace cleave::reply
