#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.hpp"

namespace cleave::tokenizer {

/// Where `quote` inserts kQuoteMark. Each level includes the one before.
enum class Quoting {
  none,
  tokens,     // in each control token that the text contains
  fragments,  // in anything that could become one when a template cuts the text or joins it to other text
};

/// Tokenizes a chat prompt without special-token injection: control tokens that the template wrote become
/// tokens, and those in a client's text stay text. `quote` marks the client's before rendering, and `encode`
/// removes the marks. Control tokens are the special tokens, and the added tokens that the template writes.
/// Immutable, so any thread may use it.
class ChatTokenizer {
 public:
  /// `phrases` are the template's literal texts, and the names and values that it compares against.
  ChatTokenizer(const Tokenizer& tokenizer, std::span<const std::string> phrases);

  /// All client text must pass through here, even with Quoting::none, which escapes a literal kQuoteMark.
  std::string quote(std::string_view text, Quoting quoting) const;
  /// The prompt's unquoted control tokens, in order.
  std::vector<TokenId> control_tokens(std::string_view prompt) const;
  /// Like Tokenizer::encode on the prompt without its marks, except that a quoted token is ordinary text.
  std::vector<TokenId> encode(std::string_view prompt, bool add_special_tokens, int max_tokens) const;

 private:
  struct Tables;

  std::shared_ptr<const Tables> tables_;
};

}  // namespace cleave::tokenizer
