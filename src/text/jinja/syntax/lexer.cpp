#include "text/jinja/syntax/lexer.hpp"

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

bool has_digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

bool has_one_of_at(std::string_view text, std::size_t at, std::string_view choices) {
  return at < text.size() && choices.find(text[at]) != kNotFound;
}

std::size_t end_of_digits(std::string_view text, std::size_t at) {
  while (has_digit_at(text, at) || (has_one_of_at(text, at, "_") && has_digit_at(text, at + 1))) ++at;
  return at;
}

/// If `text` begins with the tag `{% name %}`, the offset of its closing `%}`, `-%}` or `+%}`.
std::optional<std::size_t> match_bare_tag(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%")) return std::nullopt;
  std::string_view rest = strip_left(text.substr(has_one_of_at(text, 2, "+-") ? 3 : 2));
  if (!rest.starts_with(name)) return std::nullopt;
  rest = strip_left(rest.substr(name.size()));
  if (!rest.substr(has_one_of_at(rest, 0, "+-") ? 1 : 0).starts_with("%}")) return std::nullopt;
  return text.size() - rest.size();
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() && {
    for (std::size_t opening = find_opening(); opening != kNotFound; opening = find_opening()) {
      read_text_before_opening(opening);
      if (const auto closing = match_bare_tag(rest_, "raw")) {
        read_raw_block(*closing);
      } else if (rest_.starts_with("{#")) {
        skip_comment();
      } else {
        read_code();
      }
    }
    if (!rest_.empty()) read_token(TokenKind::text, rest_.size());
    emit(TokenKind::end, "");
    return std::move(tokens_);
  }

 private:
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  void skip(std::size_t bytes) {
    line_ += std::ranges::count(rest_.substr(0, bytes), '\n');
    rest_.remove_prefix(bytes);
  }

  void skip_space() { skip(rest_.size() - strip_left(rest_).size()); }

  void read_token(TokenKind kind, std::size_t bytes) {
    emit(kind, rest_.substr(0, bytes));
    skip(bytes);
  }

  std::size_t find_opening() const {
    std::size_t at = rest_.find('{');
    while (at != kNotFound && !has_one_of_at(rest_, at + 1, "{%#")) at = rest_.find('{', at + 1);
    return at;
  }

  std::size_t opening_size() const { return has_one_of_at(rest_, 2, "+-") ? 3 : 2; }

  void read_text_before_opening(std::size_t opening) {
    std::string_view text = rest_.substr(0, opening);
    if (has_one_of_at(rest_, opening + 2, "-")) {
      text = strip_right(text);
    } else if (!has_one_of_at(rest_, opening + 2, "+") && rest_[opening + 1] != '{') {
      const std::size_t line_start = text.rfind('\n') + 1;
      const bool began_line =
          rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
      if ((line_start > 0 || began_line) && strip_left(text.substr(line_start)).empty())
        text = text.substr(0, line_start);
    }
    if (!text.empty()) emit(TokenKind::text, text);
    skip(opening);
  }

  /// Consumes the delimiter `closing` if it comes next, and applies white space control after it.
  bool skip_closing(std::string_view closing) {
    const bool is_variable = closing == "}}";
    const bool strips = rest_.starts_with('-');
    const bool keeps = rest_.starts_with('+') && !is_variable;
    const std::size_t sign_size = strips || keeps ? 1 : 0;
    if (!rest_.substr(sign_size).starts_with(closing)) return false;
    skip(sign_size + closing.size());
    if (strips) skip_space();
    if (!keeps && !is_variable && rest_.starts_with('\n')) skip(1);
    return true;
  }

  void skip_comment() {
    skip(opening_size());
    const std::size_t end = rest_.find("#}");
    if (end == kNotFound) throw_syntax_error(line_, "a comment is never closed");
    skip(end > 0 && has_one_of_at(rest_, end - 1, "+-") ? end - 1 : end);
    skip_closing("#}");
  }

  void read_raw_block(std::size_t closing) {
    skip(closing);
    // Jinja keeps the line break that follows this one tag.
    if (rest_.starts_with("%}")) {
      skip(2);
    } else {
      skip_closing("%}");
    }
    for (std::size_t at = rest_.find("{%"); at != kNotFound; at = rest_.find("{%", at + 1)) {
      if (const auto end = match_bare_tag(rest_.substr(at), "endraw")) {
        read_text_before_opening(at);
        skip(*end);
        skip_closing("%}");
        return;
      }
    }
    throw_syntax_error(line_, "'raw' is never closed by 'endraw'");
  }

  void read_code() {
    const bool is_variable = rest_.starts_with("{{");
    const std::string_view closing = is_variable ? "}}" : "%}";
    const int first_line = line_;
    read_token(is_variable ? TokenKind::variable_begin : TokenKind::block_begin, opening_size());
    int open_braces = 0;  // Within a dict, "}}" is two braces.
    for (skip_space(); open_braces > 0 || !skip_closing(closing); skip_space()) {
      if (rest_.empty()) throw_syntax_error(first_line, fmt::format("'{}' is missing", closing));
      if (rest_.front() == '{') ++open_braces;
      if (rest_.front() == '}') --open_braces;
      read_code_token();
    }
    tokens_.push_back({is_variable ? TokenKind::variable_end : TokenKind::block_end, std::string(closing),
                       tokens_.back().line});
  }

  void read_code_token() {
    if (has_digit_at(rest_, 0)) return read_number();
    if (has_one_of_at(rest_, 0, "'\"")) return read_string();
    if (const std::size_t size = name_size(); size > 0) return read_token(TokenKind::name, size);
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(symbol)) return read_token(TokenKind::symbol, symbol.size());
    }
    if (has_one_of_at(rest_, 0, "+-*/%~[](){}<>=.:|,")) return read_token(TokenKind::symbol, 1);
    throw_syntax_error(line_, fmt::format("unexpected '{}'", rest_.substr(0, first_character(rest_).size)));
  }

  std::size_t name_size() const {
    std::size_t size = 0;
    while (size < rest_.size()) {
      const Character character = first_character(rest_.substr(size));
      if (character.code != '_' && !is_alphanumeric(character.code)) break;
      size += character.size;
    }
    return size;
  }

  void read_number() {
    const std::size_t integer_end = end_of_digits(rest_, 0);
    std::size_t end = integer_end;
    // `pairs.0.1` is two subscripts.
    if (tokens_.back().kind != TokenKind::symbol || tokens_.back().text != ".") {
      if (has_one_of_at(rest_, end, ".") && has_digit_at(rest_, end + 1)) end = end_of_digits(rest_, end + 1);
      const std::size_t exponent = end + (has_one_of_at(rest_, end + 1, "+-") ? 2 : 1);
      if (has_one_of_at(rest_, end, "eE") && has_digit_at(rest_, exponent))
        end = end_of_digits(rest_, exponent);
    }
    read_token(end == integer_end ? TokenKind::integer : TokenKind::floating, end);
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    const char quote = rest_.front();
    read_token(TokenKind::string, 0);
    std::string& text = tokens_.back().text;
    for (skip(1); !rest_.starts_with(quote);) {
      if (rest_.size() < 2) throw_syntax_error(tokens_.back().line, "a string is never closed");
      const char next = rest_.front();
      skip(1);
      text += next == '\\' ? read_escape() : std::string(1, next);
    }
    skip(1);
  }

  std::string read_escape() {
    std::string_view after = rest_;
    try {
      std::string meaning = take_escape(after);
      skip(rest_.size() - after.size());
      return meaning;
    } catch (const Error& error) {
      throw_syntax_error(line_, error.what());
    }
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    throw_syntax_error(1, fmt::format("the template is longer than {} MiB", kMaxSourceBytes >> 20));
  }
  std::string text = replace(replace(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  int line = 1;
  for (const Value& content : split(text, "\n")) {
    if (!is_valid_utf8(content.as_string()))
      throw_syntax_error(line, "the text is not UTF-8; save it as UTF-8");
    ++line;
  }
  return Lexer(text).run();
}

void throw_syntax_error(int line, std::string_view cause) { throw Error("line {}: {}", line, cause); }

}  // namespace cleave::jinja
