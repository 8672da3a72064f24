#pragma once

#include <string>
#include <string_view>

#include "base/utf8.hpp"

/// Python's character classes and case mappings.
namespace cleave::jinja {

/// UTF-8 to code points. It checks the size limit on values, at four bytes for each byte of `text`.
std::u32string decode(std::string_view text);
std::string encode(std::u32string_view codes);

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_printable(char32_t code);

bool is_lower_case(std::string_view text);
bool is_upper_case(std::string_view text);
std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string to_capitalized(std::string_view text);
std::string to_title(std::string_view text);

}  // namespace cleave::jinja
