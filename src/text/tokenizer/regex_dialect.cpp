#include "text/tokenizer/regex_dialect.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "base/utf8.hpp"

namespace cleave::tokenizer {
namespace {

[[noreturn]] void refuse(std::string_view syntax) {
  throw Error("`{}` is not implemented", replace_invalid_utf8(syntax));
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string run() {
    bool needs_callout = true;
    while (!rest_.empty()) {
      if (const std::size_t size = quantifier_size(); size > 0) {
        needs_callout = needs_callout || !rest_.starts_with('?');
        copy(size);
        continue;
      }
      if (std::exchange(needs_callout, false)) out_ += "(?C)";
      switch (rest_[0]) {
        case '\\': escape(); break;
        case '[': character_class(); break;
        case '(': group_opening(); break;
        default: copy(1);
      }
    }
    return out_;
  }

 private:
  std::string_view take(std::size_t size) { return take_prefix(rest_, size); }

  void copy(std::size_t size) { out_ += take(size); }

  void escape() {
    constexpr std::string_view kSameInBoth = "AZzdDfnrt";
    const std::string_view escape = take(2);
    const char letter = escape.back();
    if (letter == 's' || letter == 'S') {
      // PCRE2's own \s takes U+180E too.
      out_ += letter == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
    } else if (letter == 'u') {
      // Any other character could close the brace and inject syntax.
      const std::string_view digits = take(4);
      if (digits.size() < 4 || digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) {
        refuse(std::string(escape).append(digits));
      }
      out_ += fmt::format("\\x{{{}}}", digits);
    } else if ((letter == 'p' || letter == 'P' || letter == 'x') && rest_.starts_with('{')) {
      const std::string_view name = take(rest_.find('}')).substr(1);
      // A longer name than a category's is a script, to which PCRE2 would add the script's extensions.
      const bool is_script = letter != 'x' && name.size() > 2;
      out_ += fmt::format("{}{{{}{}{}", escape, is_script ? "sc:" : "", name, take(1));
    } else if (std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
               kSameInBoth.find(letter) != kSameInBoth.npos) {
      out_ += escape;
    } else {
      refuse(escape);
    }
  }

  void character_class() {
    copy(rest_.starts_with("[^") ? 2 : 1);
    if (rest_.starts_with(']')) copy(1);
    while (!rest_.empty() && !rest_.starts_with(']')) {
      if (rest_.starts_with('[')) refuse("[[...]]");
      if (rest_.starts_with("&&")) refuse("[...&&...]");
      if (rest_.starts_with('\\')) {
        escape();
      } else {
        copy(1);
      }
    }
  }

  void group_opening() {
    constexpr std::array kSameInBoth = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    const bool is_extended = rest_.starts_with("(?") || rest_.starts_with("(*");
    const auto opens = [&](const char* opening) { return rest_.starts_with(opening); };
    if (is_extended && std::ranges::none_of(kSameInBoth, opens)) refuse(take(4));
    copy(1);
  }

  /// The length of the quantifier that comes next, or 0.
  std::size_t quantifier_size() {
    if (!rest_.starts_with('{'))
      return std::string_view("*+?").find(rest_[0]) == std::string_view::npos ? 0 : 1;
    const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || close == 1 || rest_[close] != '}') return 0;
    // To Oniguruma {,n} is an interval, {n,m}+ is not possessive, and {n}? is not lazy.
    if (rest_[1] == ',') refuse(take(close + 1));
    const bool is_exact = rest_.find(',') > close;
    const std::string_view after = rest_.substr(close + 1);
    if (after.starts_with('+') || (is_exact && after.starts_with('?'))) refuse(take(close + 2));
    return close + 1;
  }

  std::string_view rest_;
  std::string out_;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view pattern) { return Translator(pattern).run(); }

}  // namespace cleave::tokenizer
