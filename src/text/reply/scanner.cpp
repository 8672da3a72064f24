#include "text/reply/scanner.hpp"

#include <algorithm>
#include <utility>

namespace cleave::reply {

void Scanner::feed(std::string_view text) {
  const std::size_t spent = mark_.value_or(position_);
  text_.erase(0, spent);
  position_ -= spent;
  if (mark_) mark_ = 0;
  text_ += text;
}

std::string_view Scanner::take(std::size_t count) {
  const std::string_view taken = rest().substr(0, count);
  position_ += taken.size();
  return taken;
}

std::string_view Scanner::take_any_of(std::string_view characters) {
  return take(rest().find_first_not_of(characters));
}

std::string_view Scanner::take_before(std::span<const std::string_view> markers) {
  const std::string_view text = rest();
  for (std::size_t start = 0; start < text.size(); ++start) {
    const auto may_start_here = [&](std::string_view marker) {
      return marker.starts_with(text.substr(start, marker.size()));
    };
    if (std::ranges::any_of(markers, may_start_here)) return take(start);
  }
  return take(text.size());
}

bool Scanner::accept(std::string_view literal) {
  if (!rest().starts_with(literal)) return false;
  position_ += literal.size();
  return true;
}

std::optional<bool> Scanner::is_at(std::span<const std::string_view> literals) const {
  if (std::ranges::any_of(literals, [&](auto literal) { return rest().starts_with(literal); })) return true;
  if (std::ranges::any_of(literals, [&](auto literal) { return is_partial(literal); })) return std::nullopt;
  return false;
}

bool Scanner::is_partial(std::string_view literal) const {
  return rest().size() < literal.size() && literal.starts_with(rest());
}

std::string_view Scanner::unmark() {
  const std::size_t start = std::exchange(mark_, std::nullopt).value_or(position_);
  return std::string_view(text_).substr(start, position_ - start);
}

std::string_view Scanner::rewind() {
  const std::string_view taken = unmark();
  position_ -= taken.size();
  return taken;
}

std::string_view JsonValueScanner::take_from(Scanner& scanner) {
  const std::string_view text = scanner.rest();
  std::size_t count = 0;
  for (; count < text.size() && !has_ended_; ++count) {
    const char c = text[count];
    const bool closes = c == '}' || c == ']';
    if (is_strict_ && c == (in_string_ ? '\n' : '\\')) {
      has_ended_ = true;
    } else if (in_string_) {
      in_string_ = is_escaped_ || c != '"';
      is_escaped_ = !is_escaped_ && c == '\\';
      has_ended_ = !in_string_ && depth_ == 0;
    } else if (c == '<' || c == '`' || (depth_ == 0 && (closes || c == ','))) {
      has_ended_ = true;
      break;
    } else if (closes) {
      has_ended_ = --depth_ == 0;
    } else {
      in_string_ = c == '"';
      if (c == '{' || c == '[') ++depth_;
    }
  }
  return scanner.take(count);
}

}  // namespace cleave::reply
