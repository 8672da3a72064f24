#include "text/jinja/strings.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

class CharacterSet {
 public:
  explicit CharacterSet(const Value& characters) : is_white_space_(characters.is(Kind::none)) {
    if (is_white_space_) return;
    for (const char32_t code : decode(characters.as_string())) {
      if (code >= members_.size()) members_.resize(code + 1);
      members_[code] = true;
    }
  }

  bool has(char32_t code) const {
    return is_white_space_ ? is_space(code) : code < members_.size() && members_[code];
  }

 private:
  bool is_white_space_;
  std::vector<bool> members_;
};

bool is_line_break(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code) != kNotFound;
}

/// The bytes before the first character that `stops`.
std::size_t span_until(std::string_view text, bool (*stops)(char32_t)) {
  std::size_t end = 0;
  while (end < text.size()) {
    const Character character = first_character(text.substr(end));
    if (stops(character.code)) break;
    end += character.size;
  }
  return end;
}

void add_piece(Items& pieces, std::string_view piece) {
  check_item_count(pieces.size() + 1);
  pieces.emplace_back(piece);
}

Items split_words(std::string_view text, std::int64_t max_splits) {
  Items words;
  for (text = strip_left(text); !text.empty(); --max_splits) {
    const std::size_t end = max_splits == 0 ? text.size() : span_until(text, is_space);
    add_piece(words, text.substr(0, end));
    text = strip_left(text.substr(end));
  }
  return words;
}

std::string take_character_code(std::string_view& text, std::size_t digit_count, int base) {
  const std::string_view digits = text.substr(0, digit_count);
  const std::uint32_t code = parse_number<std::uint32_t>(digits, base).value_or(UINT32_MAX);
  if (digits.size() < digit_count || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
    throw Error("an escape in a string does not stand for a character");
  }
  text.remove_prefix(digit_count);
  return encode(std::u32string(1, code));
}

}  // namespace

std::size_t find_text(std::string_view text, std::string_view needle, std::size_t from) {
  if (from + needle.size() > text.size()) return kNotFound;
  if (needle.empty()) return from;
  const void* found = ::memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  return found == nullptr ? kNotFound : static_cast<const char*>(found) - text.data();
}

std::size_t find_last_text(std::string_view text, std::string_view needle) {
  const std::size_t from_end =
      find_text(std::string(text.rbegin(), text.rend()), std::string(needle.rbegin(), needle.rend()));
  return from_end == kNotFound ? kNotFound : text.size() - from_end - needle.size();
}

std::string_view strip_left(std::string_view text, const Value& characters) {
  const CharacterSet unwanted(characters);
  while (!text.empty() && unwanted.has(first_character(text).code))
    text.remove_prefix(first_character(text).size);
  return text;
}

std::string_view strip_right(std::string_view text, const Value& characters) {
  const CharacterSet unwanted(characters);
  while (!text.empty() && unwanted.has(last_character(text).code))
    text.remove_suffix(last_character(text).size);
  return text;
}

std::string_view strip(std::string_view text, const Value& characters) {
  return strip_right(strip_left(text, characters), characters);
}

Items split(std::string_view text, const Value& separator, std::int64_t max_splits) {
  if (separator.is(Kind::none)) return split_words(text, max_splits);
  const std::string& mark = separator.as_string();
  if (mark.empty()) throw Error("cannot split at an empty separator");
  Items pieces;
  for (std::size_t end = find_text(text, mark); max_splits != 0 && end != kNotFound; --max_splits) {
    add_piece(pieces, text.substr(0, end));
    text.remove_prefix(end + mark.size());
    end = find_text(text, mark);
  }
  add_piece(pieces, text);
  return pieces;
}

Items split_lines(std::string_view text, bool keep_ends) {
  Items lines;
  while (!text.empty()) {
    const std::size_t end = span_until(text, is_line_break);
    const std::string_view rest = text.substr(end);
    std::size_t next = end;
    if (!rest.empty()) next += rest.starts_with("\r\n") ? 2 : first_character(rest).size;
    add_piece(lines, text.substr(0, keep_ends ? next : end));
    text.remove_prefix(next);
  }
  return lines;
}

std::string replace(std::string_view text, std::string_view old, std::string_view with, std::int64_t count) {
  std::string result;
  std::size_t copied = 0;
  for (std::size_t at = find_text(text, old); count != 0 && at != kNotFound; --count) {
    result += text.substr(copied, at - copied);
    append_checked(result, with);
    copied = at + old.size();
    if (copied == text.size()) break;
    // An empty string matches between every two characters.
    at = find_text(text, old, old.empty() ? at + first_character(text.substr(at)).size : copied);
  }
  return result.append(text.substr(copied));
}

std::string reversed(std::string_view text) {
  std::u32string codes = decode(text);
  std::ranges::reverse(codes);
  return encode(codes);
}

std::string repeated(std::string_view text, std::int64_t count) {
  if (count <= 0 || text.empty()) return {};
  const std::size_t bytes = text.size() * count;
  check_byte_count(bytes);
  std::string result(text);
  result.reserve(bytes);
  while (result.size() < bytes) result.append(result, 0, bytes - result.size());
  return result;
}

std::string take_escape(std::string_view& text) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const char letter = text.front();
  if (letter >= '0' && letter <= '7') {
    const std::size_t digit_count =
        std::min({text.find_first_not_of("01234567"), text.size(), std::size_t{3}});
    return take_character_code(text, digit_count, 8);
  }
  text.remove_prefix(1);
  if (letter == '\n') return "";
  if (letter == 'x') return take_character_code(text, 2, 16);
  if (letter == 'u') return take_character_code(text, 4, 16);
  if (letter == 'U') return take_character_code(text, 8, 16);
  if (letter == 'N') throw Error("the escape \\N is not supported; use \\u");
  const std::size_t at = kLetters.find(letter);
  return at == std::string_view::npos ? std::string{'\\', letter} : std::string(1, kMeanings[at]);
}

}  // namespace cleave::jinja
