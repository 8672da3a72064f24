#include "text/tokenizer/unicode.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

#include <utf8proc.h>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace cleave::tokenizer {
namespace {

using Code = utf8proc_int32_t;

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<Code>(code));
  return first <= category && category <= last;
}

bool in_range(char32_t code, char32_t first, char32_t last) { return first <= code && code <= last; }

bool is_space(char32_t code) {
  return in_range(code, '\t', '\r') || code == 0x85 ||
         in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

utf8proc_option_t as_options(int flags) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enum is a set of flags.
  return static_cast<utf8proc_option_t>(flags);
}

int combining_class(Code code) { return utf8proc_get_property(code)->combining_class; }

std::vector<Code> decompose(std::string_view text, bool compatibility) {
  const auto options = as_options(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<Code> codes;
  codes.reserve(text.size());
  std::array<Code, 32> parts{};
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    const auto count =
        utf8proc_decompose_char(static_cast<Code>(code), parts.data(), parts.size(), options, nullptr);
    expect(0 <= count && count <= std::ssize(parts), "a character has at most 18 parts");
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(size);
  }
  return codes;
}

/// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::span<Code> codes) {
  const auto is_mark = [](Code code) { return combining_class(code) != 0; };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), is_mark);
    const auto end = std::find_if_not(run, codes.end(), is_mark);
    std::multimap<int, Code> by_class;  // Marks of one class keep their order.
    for (const Code mark : std::span(run, end)) by_class.emplace(combining_class(mark), mark);
    for (const auto& entry : by_class) *run++ = entry.second;
  }
}

void append_composed(std::string& text, std::span<Code> codes) {
  // utf8proc 2.8 drops this vowel after a Hangul syllable. Nothing composes with it, so we cut before it.
  constexpr Code kJungseongOYae = 0x11A7;
  const auto options = as_options(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  while (!codes.empty()) {
    const auto size = std::find(codes.begin() + 1, codes.end(), kJungseongOYae) - codes.begin();
    const auto composed = utf8proc_normalize_utf32(codes.data(), size, options);
    for (const Code code : codes.first(composed)) append_utf8(text, code);
    codes = codes.subspan(size);
  }
}

}  // namespace

bool is_number(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_punctuation(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_PC, code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_word_character(char32_t code) {
  const bool is_joiner = in_range(code, 0x200C, 0x200D);
  const bool is_enclosed_letter = in_range(code, 0x24B6, 0x24E9) || in_range(code, 0x1F130, 0x1F149) ||
                                  in_range(code, 0x1F150, 0x1F169) || in_range(code, 0x1F170, 0x1F189);
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || is_joiner || is_enclosed_letter;
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code))
    text.remove_prefix(first_character(text).size);
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower;
  lower.reserve(text.size());
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    append_utf8(lower, utf8proc_tolower(static_cast<Code>(code)));
    if (code == U'İ') append_utf8(lower, U'\u0307');  // The one letter whose lower case is two characters.
    text.remove_prefix(size);
  }
  return lower;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) return std::string(text);
  std::vector<Code> codes = decompose(text, form == NormalForm::nfkc || form == NormalForm::nfkd);
  order_marks(codes);
  std::string normal;
  normal.reserve(text.size());
  if (form == NormalForm::nfc || form == NormalForm::nfkc) {
    append_composed(normal, codes);
  } else {
    for (const Code code : codes) append_utf8(normal, code);
  }
  return normal;
}

}  // namespace cleave::tokenizer
