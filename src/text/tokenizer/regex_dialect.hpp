#pragma once

#include <string>
#include <string_view>

namespace cleave::tokenizer {

/// A `tokenizer.json` holds Oniguruma's regular expressions. This rewrites one for PCRE2, and throws for
/// syntax that PCRE2 would take to mean something else.
///
/// It adds callouts, at the start and after each repeat, through which a search can be timed: PCRE2's own
/// limit starts afresh at each position, and does not count the characters that a repeat passes.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace cleave::tokenizer
