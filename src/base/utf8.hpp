#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace cleave::inline base {

/// A Unicode noncharacter that ChatTokenizer puts after the first character of a control token in a client's
/// text, so that neither the chat template nor the tokenizer sees the token. Jinja never escapes it, and it
/// never reaches the model.
constexpr char32_t kQuoteMarkCode = U'\uFDED';
constexpr std::string_view kQuoteMark = "\uFDED";

bool is_valid_utf8(std::string_view bytes);

/// Puts U+FFFD in place of each ill-formed sequence, as Python's `errors="replace"` does.
std::string replace_invalid_utf8(std::string_view bytes);

/// How many bytes at the end, 0 to 3, begin a character that more bytes could complete.
std::size_t incomplete_utf8_size(std::string_view bytes);

struct Character {
  char32_t code;
  std::size_t size;
};

// In these, an ill-formed sequence reads as U+FFFD. The first two take a text that is not empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
std::size_t count_characters(std::string_view text);
std::u32string code_points(std::string_view text);

void append_utf8(std::string& text, char32_t code);

}  // namespace cleave::inline base
