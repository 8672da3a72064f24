#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/token.hpp"
#include "gguf/metadata.hpp"

namespace cleave::gguf {

/// In the format's own numbering, which is SentencePiece's.
enum class TokenType { normal = 1, unknown, control, user_defined, unused, byte };

struct Token {
  std::string_view text;
  TokenType type = TokenType::normal;

  bool is_special() const { return type == TokenType::control || type == TokenType::unknown; }
  /// Such a token is matched in the text as it is spelled, and not built by merges.
  bool is_added() const { return is_special() || type == TokenType::user_defined; }
};

/// A file's vocabulary, and the roles that it gives to tokens.
class Tokens {
 public:
  /// False for a file that takes only token ids.
  static bool are_in(const Metadata& metadata);

  explicit Tokens(Metadata metadata);

  const std::vector<Token>& by_id() const { return tokens_; }
  /// The token that `tokenizer.ggml.<role>_token_id` names, for a role such as "bos".
  std::optional<TokenId> with_role(std::string_view role) const;
  /// The tokens that end a reply. A file has room for few, so like llama.cpp we know others by their text.
  std::vector<TokenId> end_of_generation() const;

 private:
  Metadata metadata_;  // owns the texts
  std::vector<Token> tokens_;
};

}  // namespace cleave::gguf
