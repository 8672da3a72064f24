#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/token.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::tokenizer {

/// The incremental detokenizer: turns tokens into text in constant time each. Every piece is valid UTF-8, and
/// without a context the pieces concatenate to Tokenizer::decode.
class IncrementalDecoder {
 public:
  /// `context` is the prompt. Its text is not emitted, but it decides whether a leading space is kept, and
  /// the generated tokens can complete a character that it leaves incomplete.
  IncrementalDecoder(const Tokenizer& tokenizer, bool skip_special_tokens,
                     std::span<const TokenId> context = {});

  /// The text that this token completes, which may be none.
  std::string push(TokenId id);
  /// Flushes an incomplete character as U+FFFD.
  std::string finish();

 private:
  /// Replaces invalid UTF-8 with U+FFFD, and applies the decoder's Strip at the start of the text.
  std::string release(std::string_view bytes);

  std::shared_ptr<const Tokenizer::Pipeline> pipeline_;
  bool skip_special_tokens_;
  bool is_first_token_ = true;
  int strippable_;  // how many more leading characters Strip may remove
  std::string incomplete_utf8_;
};

}  // namespace cleave::tokenizer
