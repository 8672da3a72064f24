#include "text/reply/reply_parser.hpp"

#include <algorithm>
#include <utility>

namespace cleave::reply {

std::vector<std::string_view> ReplyFormat::tokens() const {
  std::vector<std::string_view> markers;
  if (calls != nullptr) markers = calls->tokens;
  if (reasoning != Reasoning::absent) markers.insert(markers.end(), {kThink, kEndThink});
  return markers;
}

std::string ReplyParser::LineBreakBuffer::pass(std::string_view text) {
  if (drops_leading_breaks && !has_text)
    text.remove_prefix(std::min(text.size(), text.find_first_not_of('\n')));
  const std::string_view body = text.substr(0, text.find_last_not_of('\n') + 1);
  std::string passed = body.empty() ? "" : release().append(body);
  has_text = has_text || !body.empty();
  held_breaks += text.size() - body.size();
  return passed;
}

std::string ReplyParser::LineBreakBuffer::release(std::size_t still_held) {
  std::string breaks(held_breaks - std::min(held_breaks, still_held), '\n');
  held_breaks -= breaks.size();
  return breaks;
}

ReplyParser::ReplyParser(const ReplyFormat& reply_format)
    : shape_(reply_format),
      state_(reply_format.reasoning == Reasoning::absent ? State::content : State::opening),
      reasoning_{.drops_leading_breaks = !reply_format.line_breaks.are_kept_in_reasoning} {
  if (shape_.calls == nullptr) return;
  context_.tools = shape_.tools;
  if (shape_.calls->is_whole_reply) shape_.calls_exclude_content = true;
  if (shape_.reasoning != Reasoning::absent)
    lookahead_ = std::make_unique<ReplyParser>(ReplyFormat{.calls = shape_.calls, .tools = shape_.tools});
}

Reply ReplyParser::push(std::string_view text) {
  context_.scanner.feed(text);
  bytes_since_content_ += text.size();
  parse_available();
  return std::exchange(context_.delta, {});
}

Reply ReplyParser::finish() {
  Scanner& scanner = context_.scanner;
  if (is_reasoning()) finish_reasoning();
  scanner.close();
  parse_available();
  if (has_ended()) return std::exchange(context_.delta, {});
  if (context_.is_in_call()) {
    tool_parser_->end_call(context_);
  } else if (state_ != State::calls || context_.opened_calls() == calls_before_block_) {
    add_content(scanner.unmark());
    add_content(scanner.take(std::string_view::npos));
    if (!has_calls()) context_.delta.content += content_.release();
  }
  return std::exchange(context_.delta, {});
}

Reply ReplyParser::cut() {
  release_reasoning(0);
  return std::exchange(context_.delta, {});
}

std::string ReplyParser::release_long_break() {
  constexpr std::size_t kBlankLine = 2;
  const bool is_in_content = !is_reasoning() && (state_ == State::opening || state_ == State::content);
  return is_in_content && content_.held_breaks > kBlankLine ? content_.release() : "";
}

bool ReplyParser::is_reasoning() const {
  return state_ == State::reasoning || (state_ == State::opening && shape_.reasoning == Reasoning::open);
}

void ReplyParser::parse_available() {
  while (!has_ended() && step()) {
  }
}

bool ReplyParser::step() {
  switch (state_) {
    case State::opening: return read_opening();
    case State::reasoning: return read_reasoning();
    case State::content: return read_content();
    case State::calls: return read_calls();
    case State::after_calls: return read_after_calls();
  }
  return false;
}

// Some models write <think> though their prompt has done so.
bool ReplyParser::read_opening() {
  Scanner& scanner = context_.scanner;
  content_.held_breaks += scanner.take_any_of("\n").size();
  if (scanner.is_partial(kThink)) return false;
  const bool has_marker = scanner.accept(kThink);
  const bool reasons = has_marker || shape_.reasoning == Reasoning::open;
  if (reasons && !has_marker && !reasoning_.drops_leading_breaks)
    reasoning_.held_breaks = content_.held_breaks;
  if (reasons) content_ = {.drops_leading_breaks = true};
  state_ = reasons ? State::reasoning : State::content;
  return true;
}

bool ReplyParser::read_reasoning() {
  add_reasoning(context_.scanner.take_before(kEndThink));
  if (!context_.scanner.accept(kEndThink)) return false;
  release_reasoning(0);
  if (shape_.line_breaks.are_kept_in_reasoning) context_.delta.reasoning += reasoning_.release();
  state_ = State::content;
  return true;
}

bool ReplyParser::read_content() {
  Scanner& scanner = context_.scanner;
  if (shape_.calls != nullptr) add_content(scanner.take_before(shape_.calls->openers));
  if (shape_.calls == nullptr || (shape_.calls_exclude_content && content_.has_text)) {
    add_content(scanner.take(std::string_view::npos));
    context_.delta.content += content_.release();
    return false;
  }
  const auto& openers = shape_.calls->openers;
  const auto opener =
      std::ranges::find_if(openers, [&](auto text) { return scanner.rest().starts_with(text); });
  if (opener == openers.end()) return false;
  scanner.mark();
  if (!shape_.calls->starts_call(*opener)) scanner.accept(*opener);
  tool_parser_ = make_tool_parser(*shape_.calls, *opener);
  calls_before_block_ = context_.opened_calls();
  state_ = State::calls;
  return true;
}

bool ReplyParser::read_calls() {
  using enum ToolParser::Step;
  const ToolParser::Step outcome = tool_parser_->step(context_);
  if (has_calls() && content_.has_text)
    context_.delta.content += content_.release(shape_.line_breaks.dropped_before_calls);
  if (outcome == advanced || outcome == needs_input) return outcome == advanced;
  const std::string_view unused = context_.scanner.unmark();
  if (outcome == closed && context_.opened_calls() > calls_before_block_) {
    if (!content_.has_text) content_.held_breaks = 0;
    state_ = State::after_calls;
  } else {
    add_content(unused);
    state_ = State::content;
  }
  return true;
}

bool ReplyParser::read_after_calls() {
  context_.scanner.take_any_of(kWhiteSpace);
  if (context_.scanner.rest().empty()) return false;
  state_ = State::content;
  return true;
}

void ReplyParser::add_reasoning(std::string_view text) {
  held_reasoning_ += text;
  if (lookahead_) lookahead_->push(text);
  release_reasoning(lookahead_ ? lookahead_->bytes_since_content_ : 0);
}

void ReplyParser::release_reasoning(std::size_t kept_bytes) {
  const std::size_t count = held_reasoning_.size() - std::min(kept_bytes, held_reasoning_.size());
  context_.delta.reasoning += reasoning_.pass(std::string_view(held_reasoning_).substr(0, count));
  held_reasoning_.erase(0, count);
}

/// Ends a reply that never closed its reasoning. Its trailing tool calls are parsed again, as real calls.
void ReplyParser::finish_reasoning() {
  add_reasoning(context_.scanner.take(std::string_view::npos));
  content_ = {};
  if (!lookahead_) return;
  lookahead_->finish();
  release_reasoning(lookahead_->bytes_since_content_);
  const std::size_t start = std::min(held_reasoning_.size(), held_reasoning_.find_first_not_of(kWhiteSpace));
  release_reasoning(held_reasoning_.size() - start);
  state_ = State::content;
  context_.scanner.feed(std::exchange(held_reasoning_, {}));
  parse_available();
}

void ReplyParser::add_content(std::string_view text) {
  if (text.find_first_not_of(kWhiteSpace) != std::string_view::npos)
    bytes_since_content_ = context_.scanner.rest().size();
  context_.delta.content += content_.pass(text);
}

}  // namespace cleave::reply
