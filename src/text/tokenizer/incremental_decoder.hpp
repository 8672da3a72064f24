#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/token.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::tokenizer {

/// Turns a stream of tokens into text, in constant time a token. Every piece is whole, valid UTF-8, and
/// without a context the pieces joined equal Tokenizer::decode.
class IncrementalDecoder {
 public:
  /// `context` is the prompt that the text continues. Its own text is not emitted, but it decides whether a
  /// leading space is kept, and a character that it leaves cut is completed by the tokens that follow.
  IncrementalDecoder(const Tokenizer& tokenizer, bool skip_special_tokens,
                     std::span<const TokenId> context = {});

  /// The text that this token completes, which may be none.
  std::string push(TokenId id);
  /// Flushes a cut character as U+FFFD.
  std::string finish();

 private:
  /// Repairs bytes that no later token can complete, and strips the start of the text.
  std::string release(std::string_view bytes);

  std::shared_ptr<const Tokenizer::Parts> parts_;
  bool skip_special_tokens_;
  bool is_first_token_ = true;
  /// How many more characters the start of the text may lose.
  int strippable_;
  std::string cut_character_;
};

}  // namespace cleave::tokenizer
