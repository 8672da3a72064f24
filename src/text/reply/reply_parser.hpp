#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/call_readers.hpp"

namespace cleave::reply {

enum class Reasoning {
  absent,
  possible,  // the reply may open with <think>
  open,      // the prompt has opened it
};

/// The markup to look for. With none, all of a reply is its content.
struct ReplyShape {
  Reasoning reasoning = Reasoning::absent;
  const CallFormat* calls = nullptr;
  bool ends_with_first_call = false;
  bool calls_exclude_content = false;  // once content has begun, an opener is a part of it

  /// The markers that must reach the parser even if they are special tokens.
  std::vector<std::string_view> tokens() const;
};

/// Takes a reply apart as it is generated, in linear time. The parts do not depend on where the text is cut,
/// and never hold a part of a marker. Line breaks beside markup are dropped with it. Calls within the
/// reasoning are drafts, unless the reply ends with them and without </think>.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyShape& shape);

  Reply push(std::string_view text);
  /// Releases what was held back in case markup followed. Not for a reply that was cut short, where it would
  /// have.
  Reply finish();
  /// For a reply that was cut short: releases the reasoning that was held back in case it was the final
  /// calls.
  Reply cut();
  /// Releases the line breaks that end the content, if they are more than any format puts before its markup.
  std::string release_long_break();

  bool is_reasoning() const;
  bool has_calls() const { return draft_.opened_calls() > 0; }
  /// Any further text is ignored.
  bool has_ended() const { return shape_.ends_with_first_call && draft_.closed_calls() > 0; }

 private:
  /// Holds line breaks back until text follows them.
  struct Section {
    bool drops_leading_breaks = false;
    bool has_text = false;
    std::size_t held_breaks = 0;

    std::string pass(std::string_view text);
    std::string release();
  };
  enum class State { opening, reasoning, content, calls, after_calls };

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

  ReplyShape shape_;
  State state_;
  Draft draft_;
  Section reasoning_{.drops_leading_breaks = true};
  Section content_;
  std::unique_ptr<CallReader> reader_;
  int calls_before_block_ = 0;
  std::size_t bytes_since_prose_ = 0;  // that were pushed after the last content that was not blank

  /// Reads the reasoning as if it were an answer, to tell where the calls at its end begin.
  std::unique_ptr<ReplyParser> lookahead_;
  std::string held_reasoning_;  // from there on
};

}  // namespace cleave::reply
