#include "text/jinja/unicode.hpp"

#include <algorithm>
#include <array>

#include <utf8proc.h>

#include "text/jinja/limits.hpp"

namespace cleave::jinja {
namespace {

bool has_category(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

bool is_lower_letter(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper_letter(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }
bool is_cased(char32_t code) { return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

/// Expands the letters that have no single-letter capital: "ß" to "ss", "ﬁ" to "fi".
std::u32string expand_for_case(char32_t code) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || is_upper_letter(code)) return {code};
  return {folded.begin(), folded.begin() + count};
}

void append_lower(std::string& text, std::u32string_view codes, std::size_t at) {
  const bool ends_word =
      at > 0 && is_cased(codes[at - 1]) && (at + 1 == codes.size() || !is_cased(codes[at + 1]));
  if (codes[at] == U'Σ' && ends_word) {
    append_utf8(text, U'ς');
  } else if (codes[at] == U'İ') {
    text += "i\u0307";
  } else {
    append_utf8(text, utf8proc_tolower(codes[at]));
  }
}

/// Title-cases the characters for which `starts_word(codes, at)` holds, and lower-cases the others.
template <typename Predicate>
std::string recase(std::string_view text, Predicate starts_word) {
  const std::u32string codes = decode(text);
  std::string result;
  for (std::size_t at = 0; at < codes.size(); ++at) {
    if (starts_word(codes, at)) {
      std::u32string letters = expand_for_case(codes[at]);
      letters[0] = utf8proc_totitle(letters[0]);
      result += encode(letters);
    } else {
      append_lower(result, codes, at);
    }
  }
  return result;
}

bool has_only_case(std::string_view text, bool (*is_of_case)(char32_t)) {
  const std::u32string codes = decode(text);
  return std::ranges::any_of(codes, is_of_case) &&
         std::ranges::all_of(codes, [&](char32_t code) { return is_of_case(code) || !is_cased(code); });
}

}  // namespace

std::u32string decode(std::string_view text) {
  check_byte_count(text.size() * sizeof(char32_t));
  return code_points(text);
}

std::string encode(std::u32string_view codes) {
  std::string text;
  for (const char32_t code : codes) append_utf8(text, code);
  return text;
}

bool is_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85 ||
         has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) { return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool is_digit(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || has_category(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_printable(char32_t code) {
  return code == ' ' || has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_lower_case(std::string_view text) { return has_only_case(text, is_lower_letter); }

bool is_upper_case(std::string_view text) { return has_only_case(text, is_upper_letter); }

std::string to_lower(std::string_view text) {
  return recase(text, [](std::u32string_view, std::size_t) { return false; });
}

std::string to_upper(std::string_view text) {
  std::string result;
  for (const char32_t code : decode(text)) {
    for (const char32_t letter : expand_for_case(code)) append_utf8(result, utf8proc_toupper(letter));
  }
  return result;
}

std::string to_capitalized(std::string_view text) {
  return recase(text, [](std::u32string_view, std::size_t at) { return at == 0; });
}

std::string to_title(std::string_view text) {
  return recase(
      text, [](std::u32string_view codes, std::size_t at) { return at == 0 || !is_cased(codes[at - 1]); });
}

}  // namespace cleave::jinja
