#include "text/chat/deepseek/python_constants.hpp"

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "base/utf8.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/strings.hpp"

namespace cleave::chat::deepseek {
namespace {

using jinja::Value;

constexpr std::string_view kQuotes = "\"'";
constexpr std::string_view kWordCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

bool is_one_of(char character, std::string_view choices) {
  return choices.find(character) != std::string_view::npos;
}

/// Cuts Python source into words, strings and single other characters. Outside brackets, a line's end is a
/// token.
class Tokens {
 public:
  explicit Tokens(std::string_view source) : rest_(source) { take(); }

  /// Empty at the end.
  std::string_view peek() const { return next_; }
  int line() const { return line_; }
  bool at_statement_end() const { return next_.empty() || next_ == "\n" || next_ == ";"; }
  bool at_string() const { return !next_.empty() && is_one_of(next_.back(), kQuotes); }
  bool in_brackets() const { return depth_ > 0; }

  std::string_view take() {
    const std::string_view taken = next_;
    skip_blanks();
    next_ = rest_.substr(0, token_size());
    track_brackets();
    skip(next_.size());
    return taken;
  }

  bool accept(std::string_view token) { return next_ == token && !take().empty(); }

 private:
  void skip(std::size_t bytes) {
    line_ += std::ranges::count(rest_.substr(0, bytes), '\n');
    rest_.remove_prefix(std::min(bytes, rest_.size()));
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      if (rest_.front() == '#') {
        skip(rest_.find('\n'));
      } else if (rest_.starts_with("\\\n")) {
        skip(2);
      } else if (is_one_of(rest_.front(), in_brackets() ? " \t\f\n" : " \t\f")) {
        skip(1);
      } else {
        return;
      }
    }
  }

  /// A word that touches a quote is that string's prefix.
  std::size_t token_size() const {
    const std::size_t word = std::min(rest_.find_first_not_of(kWordCharacters), rest_.size());
    if (word < rest_.size() && is_one_of(rest_[word], kQuotes)) return end_of_string(word);
    return std::max<std::size_t>(word, 1);
  }

  std::size_t end_of_string(std::size_t start) const {
    const std::string triple(3, rest_[start]);
    const std::string_view quote = rest_.substr(start, rest_.substr(start).starts_with(triple) ? 3 : 1);
    for (std::size_t at = start + quote.size(); at < rest_.size(); at += rest_[at] == '\\' ? 2 : 1) {
      if (rest_.substr(at).starts_with(quote)) return at + quote.size();
      if (rest_[at] == '\n' && quote.size() == 1) break;
    }
    throw Error("line {}: a string is never closed", line_);
  }

  void track_brackets() {
    if (next_.empty()) {
      if (in_brackets()) throw Error("line {}: a bracket is never closed", opening_line_);
    } else if (is_one_of(next_.front(), "([{")) {
      if (depth_++ == 0) opening_line_ = line_;
    } else if (is_one_of(next_.front(), ")]}") && --depth_ < 0) {
      throw Error("line {}: a bracket closes that was never opened", line_);
    }
  }

  std::string_view rest_;
  std::string_view next_;
  int line_ = 1;
  int depth_ = 0;
  int opening_line_ = 0;
};

Error not_a_literal() { return Error("only a literal string, or a dict of them, can be read"); }

std::string text_of(std::string_view string) {
  const std::string_view prefix = string.substr(0, string.find_first_of(kQuotes));
  if (prefix.find_first_not_of("rRuU") != std::string_view::npos) throw not_a_literal();
  string.remove_prefix(prefix.size());
  const std::size_t quote_size = string.starts_with(std::string(3, string.front())) ? 3 : 1;
  std::string_view body = string.substr(quote_size, string.size() - 2 * quote_size);
  if (prefix == "r" || prefix == "R") return std::string(body);

  std::string text;
  while (!body.empty()) {
    const char next = body.front();
    body.remove_prefix(1);
    text += next == '\\' ? jinja::take_escape(body) : std::string(1, next);
  }
  return text;
}

Value read_literal(Tokens& tokens, int depth);

Value read_dict(Tokens& tokens, int depth) {
  jinja::Dict dict;
  while (!tokens.accept("}")) {
    const Value key = read_literal(tokens, depth);
    if (!key.is_string() || !tokens.accept(":")) throw not_a_literal();
    dict.set(key, read_literal(tokens, depth));
    if (!tokens.accept(",") && tokens.peek() != "}") throw not_a_literal();
  }
  return dict;
}

Value read_literal(Tokens& tokens, int depth) {
  if (depth > jinja::kMaxSyntaxDepth) throw Error("brackets nest more than {} deep", jinja::kMaxSyntaxDepth);
  if (tokens.accept("{")) return read_dict(tokens, depth + 1);
  if (tokens.accept("(")) {
    Value inner = read_literal(tokens, depth + 1);
    if (!tokens.accept(")")) throw not_a_literal();
    return inner;
  }
  if (!tokens.at_string()) throw not_a_literal();
  std::string text;
  while (tokens.at_string()) text += text_of(tokens.take());
  return text;
}

/// Consumes the rest of a statement after its leading name. Returns an assignment from its operator on.
std::optional<std::string_view> take_assignment(Tokens& tokens) {
  if (tokens.accept(":")) {
    while (!tokens.at_statement_end() && (tokens.in_brackets() || tokens.peek() != "=")) tokens.take();
  }
  // `+=` and `[key] =` count too, so that a constant which is changed later is refused and not misread.
  const std::string_view first = tokens.peek();
  bool assigns = false;
  while (!tokens.at_statement_end()) {
    assigns = assigns || (!tokens.in_brackets() && tokens.peek() == "=");
    tokens.take();
  }
  return assigns ? std::optional(std::string_view(first.begin(), tokens.peek().begin())) : std::nullopt;
}

}  // namespace

PythonConstants::PythonConstants(std::string_view source) {
  if (!is_valid_utf8(source)) throw Error("it is not UTF-8");
  const std::string text = jinja::replace(jinja::replace(source, "\r\n", "\n"), "\r", "\n");
  Tokens tokens(text);
  while (!tokens.peek().empty()) {
    if (tokens.accept("\n") || tokens.accept(";")) continue;
    const int line = tokens.line();
    const std::string_view name = tokens.take();
    const std::size_t offset = name.data() - text.data();
    const bool is_top_level = offset == 0 || text[offset - 1] == '\n';
    if (const auto assignment = take_assignment(tokens); assignment && is_top_level) {
      assignments_[std::string(name)] = {line, std::string(*assignment)};
    }
  }
}

Value PythonConstants::at(std::string_view name) const {
  const auto found = assignments_.find(name);
  if (found == assignments_.end()) throw Error("it does not define {}", name);
  try {
    Tokens tokens(found->second.source);
    if (!tokens.accept("=")) throw not_a_literal();
    Value value = read_literal(tokens, 0);
    if (!tokens.at_statement_end()) throw not_a_literal();
    return value;
  } catch (const Error& error) {
    throw Error("line {}, {}: {}", found->second.line, name, error.what());
  }
}

}  // namespace cleave::chat::deepseek
