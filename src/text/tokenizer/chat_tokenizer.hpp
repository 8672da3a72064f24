#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.hpp"

namespace cleave::tokenizer {

/// Where a text gets quote marks. Each level includes the one before.
enum class Quoting {
  none,
  tokens,     // in the control tokens that it holds
  fragments,  // in whatever could become one, once a template has cut it or joined it to other text
};

/// Tokenizes a chat's prompt, in which the template's control tokens are tokens and those that a client
/// quotes are text. Control tokens are the special ones, and the added ones that the template writes.
/// Immutable, so any thread may use it.
class ChatTokenizer {
 public:
  /// `phrases` are the template's fixed texts, and the names and values that it looks for.
  ChatTokenizer(const Tokenizer& tokenizer, std::span<const std::string> phrases);

  /// Every text must pass through here on its way into a prompt, since it may hold the mark's own character.
  std::string quote(std::string_view text, Quoting quoting) const;
  /// Those that are not quoted, in order.
  std::vector<TokenId> control_tokens(std::string_view prompt) const;
  /// As Tokenizer::encode of the prompt without its marks, but a quoted token is ordinary text.
  std::vector<TokenId> encode(std::string_view prompt, bool add_special_tokens, int max_tokens) const;

 private:
  struct Tables;

  std::shared_ptr<const Tables> tables_;
};

}  // namespace cleave::tokenizer
