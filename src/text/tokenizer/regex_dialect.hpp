#pragma once

#include <string>
#include <string_view>

namespace cleave::tokenizer {

/// A `tokenizer.json` holds Oniguruma's regular expressions. This rewrites one for PCRE2, and throws for
/// syntax that PCRE2 would take to mean something else.
///
/// It adds callouts, at the start and after each quantifier, in which a search checks its deadline. PCRE2's
/// own limit restarts at each position, and does not count the characters that a repeat consumes.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace cleave::tokenizer
