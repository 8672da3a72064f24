#include "text/tokenizer/byte_spelling.hpp"

#include <array>

#include <fmt/core.h>

#include "base/strings.hpp"
#include "base/utf8.hpp"

namespace cleave::tokenizer {
namespace {

// Visible Latin-1 characters stand for themselves, and the other 68 bytes follow from U+0100 on.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = is_visible ? byte : spare++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<int, 0x100 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) append_utf8(token, kCharacterOfByte[static_cast<unsigned char>(byte)]);
  return token;
}

std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto [code, size] = first_character(token);
    if (code >= kByteOfCharacter.size() || kByteOfCharacter[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[code]);
    token.remove_prefix(size);
  }
  return bytes;
}

std::string to_byte_fallback(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<std::string> from_byte_fallback(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  const auto byte = parse_number<unsigned char>(token.substr(3, 2), 16);
  if (!byte) return std::nullopt;
  return std::string(1, static_cast<char>(*byte));
}

}  // namespace cleave::tokenizer
