#pragma once

#include <string_view>

namespace cleave::text {

/// Put after the first character of a control token that a client quotes, so that neither a chat template nor
/// the tokenizer finds the token there. It is one of Unicode's noncharacters, and never reaches the model.
constexpr char32_t kQuoteMarkCode = U'\uFDED';
constexpr std::string_view kQuoteMark = "\uFDED";

}  // namespace cleave::text
