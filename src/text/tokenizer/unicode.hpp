#pragma once

#include <string>
#include <string_view>

// Every text here is valid UTF-8.
namespace cleave::tokenizer {

bool is_number(char32_t code);
/// Unicode's punctuation, and all ASCII symbols.
bool is_punctuation(char32_t code);
/// What `\w` means in Unicode's standard for regular expressions.
bool is_word_character(char32_t code);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

/// Maps each character by itself, as `tokenizers` does, so there is no final sigma.
std::string lowercase(std::string_view text);

enum class NormalForm { nfc, nfd, nfkc, nfkd };
std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace cleave::tokenizer
