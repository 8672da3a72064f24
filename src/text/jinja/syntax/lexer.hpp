#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cleave::jinja {

enum class TokenKind {
  text,
  variable_begin,
  variable_end,
  block_begin,
  block_end,
  name,
  string,
  integer,
  floating,
  symbol,
  end
};

struct Token {
  TokenKind kind;
  std::string text;  // strings have their escapes resolved, and numbers their underscores removed
  int line;
};

/// Applies Jinja's white space control with `trim_blocks` and `lstrip_blocks` on. The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void throw_syntax_error(int line, std::string_view cause);

}  // namespace cleave::jinja
