#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/budget.hpp"
#include "text/grammar/char_set.hpp"
#include "text/grammar/count.hpp"

namespace cleave::grammar {

/// The AST of a regular expression.
struct Regex {
  enum class Kind { character, sequence, choice, repeat, begin, end, lookahead, negative_lookahead };

  Kind kind;
  std::vector<Regex> children;
  CharSet characters;
  Count count;
};

/// Reads ECMA-262's syntax, with code points as its characters. The result is a choice of sequences.
Regex parse_regex(std::string_view source, Budget& budget);

}  // namespace cleave::grammar
