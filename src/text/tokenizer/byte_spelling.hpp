#pragma once

#include <optional>
#include <string>
#include <string_view>

// The two encodings of raw bytes in a vocabulary: ByteLevel and byte fallback.
namespace cleave::tokenizer {

/// One printable character for each byte, as GPT-2 chose them: a space is `Ġ`.
std::string to_byte_level(std::string_view bytes);
/// Nothing if the token has a character from outside that alphabet.
std::optional<std::string> from_byte_level(std::string_view token);

/// A token for each byte: a line feed is `<0x0A>`.
std::string to_byte_fallback(unsigned char byte);
std::optional<std::string> from_byte_fallback(std::string_view token);

}  // namespace cleave::tokenizer
