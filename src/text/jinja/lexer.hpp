#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cleave::jinja {

enum class TokenKind {
  text,
  print_begin,
  print_end,
  tag_begin,
  tag_end,
  name,
  string,
  integer,
  floating,
  symbol,
  end
};

struct Token {
  TokenKind kind;
  /// Of a string: with its escapes resolved. Of a number: without underscores.
  std::string text;
  int line;
};

/// Applies Jinja's white space control with `trim_blocks` and `lstrip_blocks` on. The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void throw_syntax_error(int line, std::string_view cause);

}  // namespace cleave::jinja
