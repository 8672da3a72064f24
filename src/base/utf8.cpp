#include "base/utf8.hpp"

#include <algorithm>
#include <array>

namespace cleave::inline base {
namespace {

constexpr char32_t kReplacementCode = 0xFFFD;
constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

struct Sequence {
  enum class State { complete, incomplete, ill_formed };
  State state;
  std::size_t size;
};

/// The longest prefix of `bytes` that is a character or the start of one, and at least one byte.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Sequence::State::complete, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::State::ill_formed, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (std::size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {Sequence::State::incomplete, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    const bool fits = i == 1 ? lowest <= byte && byte <= highest : is_continuation(bytes[i]);
    if (!fits) return {Sequence::State::ill_formed, i};
  }
  return {Sequence::State::complete, size};
}

}  // namespace

bool is_valid_utf8(std::string_view bytes) { return replace_invalid_utf8(bytes) == bytes; }

std::string replace_invalid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const auto [state, size] = first_sequence(bytes);
    text += state == Sequence::State::complete ? bytes.substr(0, size) : kReplacementCharacter;
    bytes.remove_prefix(size);
  }
  return text;
}

std::size_t incomplete_utf8_size(std::string_view bytes) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(3, bytes.size()); ++size) {
    if (first_sequence(bytes.substr(bytes.size() - size)).state == Sequence::State::incomplete) return size;
  }
  return 0;
}

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const auto [state, size] = first_sequence(text);
  if (state != Sequence::State::complete) return {kReplacementCode, size};
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) code = (code << 6) | (text[i] & 0x3F);
  return {code, size};
}

Character last_character(std::string_view text) {
  std::size_t size = 1;
  while (size < std::min<std::size_t>(4, text.size()) && is_continuation(text[text.size() - size])) ++size;
  const Character character = first_character(text.substr(text.size() - size));
  return character.size == size ? character : Character{kReplacementCode, 1};
}

std::size_t count_characters(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_sequence(text).size);
  return count;
}

std::u32string code_points(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    codes += code;
    text.remove_prefix(size);
  }
  return codes;
}

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<char32_t, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
  const int continuations = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[continuations] | code >> 6 * continuations);
  for (int left = continuations - 1; left >= 0; --left)
    text += static_cast<char>(0x80 | (code >> 6 * left & 0x3F));
}

}  // namespace cleave::inline base
