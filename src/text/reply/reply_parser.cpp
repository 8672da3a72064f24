#include "text/reply/reply_parser.hpp"

#include <algorithm>
#include <utility>

namespace cleave::reply {

std::vector<std::string_view> ReplyShape::tokens() const {
  std::vector<std::string_view> markers;
  if (calls != nullptr) markers = calls->tokens;
  if (reasoning != Reasoning::absent) markers.insert(markers.end(), {kThink, kEndThink});
  return markers;
}

std::string ReplyParser::Section::pass(std::string_view text) {
  if (drops_leading_breaks && !has_text)
    text.remove_prefix(std::min(text.size(), text.find_first_not_of('\n')));
  const std::string_view body = text.substr(0, text.find_last_not_of('\n') + 1);
  std::string passed = body.empty() ? "" : release().append(body);
  has_text = has_text || !body.empty();
  held_breaks += text.size() - body.size();
  return passed;
}

std::string ReplyParser::Section::release() {
  std::string breaks(std::exchange(held_breaks, 0), '\n');
  return breaks;
}

ReplyParser::ReplyParser(const ReplyShape& shape)
    : shape_(shape), state_(shape.reasoning == Reasoning::absent ? State::content : State::opening) {
  if (shape.reasoning != Reasoning::absent && shape.calls != nullptr)
    lookahead_ = std::make_unique<ReplyParser>(ReplyShape{.calls = shape.calls});
}

Reply ReplyParser::push(std::string_view text) {
  draft_.scanner.feed(text);
  bytes_since_prose_ += text.size();
  while (!has_ended() && step()) {
  }
  return std::exchange(draft_.news, {});
}

Reply ReplyParser::finish() {
  Scanner& scanner = draft_.scanner;
  if (is_reasoning()) finish_reasoning();
  if (has_ended()) return std::exchange(draft_.news, {});
  if (draft_.is_in_call()) {
    reader_->end_call(draft_);
  } else if (state_ != State::calls || draft_.opened_calls() == calls_before_block_) {
    add_content(scanner.unmark());
    add_content(scanner.take(std::string_view::npos));
    if (!has_calls()) draft_.news.content += content_.release();
  }
  return std::exchange(draft_.news, {});
}

Reply ReplyParser::cut() {
  release_reasoning(0);
  return std::exchange(draft_.news, {});
}

std::string ReplyParser::release_long_break() {
  constexpr std::size_t kBlankLine = 2;
  const bool is_in_content = !is_reasoning() && (state_ == State::opening || state_ == State::content);
  return is_in_content && content_.held_breaks > kBlankLine ? content_.release() : "";
}

bool ReplyParser::is_reasoning() const {
  return state_ == State::reasoning || (state_ == State::opening && shape_.reasoning == Reasoning::open);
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
  Scanner& scanner = draft_.scanner;
  content_.held_breaks += scanner.take_any_of("\n").size();
  if (scanner.awaits(kThink)) return false;
  const bool reasons = scanner.accept(kThink) || shape_.reasoning == Reasoning::open;
  if (reasons) content_ = {.drops_leading_breaks = true};
  state_ = reasons ? State::reasoning : State::content;
  return true;
}

bool ReplyParser::read_reasoning() {
  add_reasoning(draft_.scanner.take_before(kEndThink));
  if (!draft_.scanner.accept(kEndThink)) return false;
  release_reasoning(0);
  state_ = State::content;
  return true;
}

bool ReplyParser::read_content() {
  Scanner& scanner = draft_.scanner;
  if (shape_.calls != nullptr) add_content(scanner.take_before(shape_.calls->openers));
  if (shape_.calls == nullptr || (shape_.calls_exclude_content && content_.has_text)) {
    add_content(scanner.take(std::string_view::npos));
    draft_.news.content += content_.release();
    return false;
  }
  const auto& openers = shape_.calls->openers;
  const auto opener =
      std::ranges::find_if(openers, [&](auto text) { return scanner.rest().starts_with(text); });
  if (opener == openers.end()) return false;
  scanner.mark();
  if (!shape_.calls->starts_call(*opener)) scanner.accept(*opener);
  reader_ = make_call_reader(*shape_.calls);
  calls_before_block_ = draft_.opened_calls();
  state_ = State::calls;
  return true;
}

bool ReplyParser::read_calls() {
  using Step = CallReader::Step;
  const Step outcome = reader_->step(draft_);
  if (outcome == Step::advanced || outcome == Step::starved) return outcome == Step::advanced;
  const std::string_view unused = draft_.scanner.unmark();
  if (outcome == Step::closed && draft_.opened_calls() > calls_before_block_) {
    if (!content_.has_text) content_.held_breaks = 0;
    state_ = State::after_calls;
  } else {
    add_content(unused);
    state_ = State::content;
  }
  return true;
}

bool ReplyParser::read_after_calls() {
  draft_.scanner.take_any_of(kBlanks);
  if (draft_.scanner.rest().empty()) return false;
  state_ = State::content;
  return true;
}

void ReplyParser::add_reasoning(std::string_view text) {
  held_reasoning_ += text;
  if (lookahead_) lookahead_->push(text);
  release_reasoning(lookahead_ ? lookahead_->bytes_since_prose_ : 0);
}

void ReplyParser::release_reasoning(std::size_t kept_bytes) {
  const std::size_t count = held_reasoning_.size() - std::min(kept_bytes, held_reasoning_.size());
  draft_.news.reasoning += reasoning_.pass(std::string_view(held_reasoning_).substr(0, count));
  held_reasoning_.erase(0, count);
}

/// What is still held after this is calls, which are read again, now as the answer.
void ReplyParser::finish_reasoning() {
  add_reasoning(draft_.scanner.take(std::string_view::npos));
  content_ = {};
  if (!lookahead_) return;
  lookahead_->finish();
  release_reasoning(lookahead_->bytes_since_prose_);
  const std::size_t start = std::min(held_reasoning_.size(), held_reasoning_.find_first_not_of(kBlanks));
  release_reasoning(held_reasoning_.size() - start);
  state_ = State::content;
  draft_.scanner.feed(std::exchange(held_reasoning_, {}));
  while (!has_ended() && step()) {
  }
}

void ReplyParser::add_content(std::string_view text) {
  if (text.find_first_not_of(kBlanks) != std::string_view::npos)
    bytes_since_prose_ = draft_.scanner.rest().size();
  draft_.news.content += content_.pass(text);
}

}  // namespace cleave::reply
