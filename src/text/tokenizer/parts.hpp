#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/decoder.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/model.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/post_processor.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::tokenizer {

struct Tokenizer::Parts {
  struct Token {
    /// Both are worked out at load, so that decoding cannot fail in the middle of a reply.
    std::string bytes;
    std::string bytes_if_first;
    bool special;
  };

  /// The steps in which a chat's prompt differs from plain text.
  struct Steps {
    const AddedTokens& added;
    std::function<std::string(std::string_view)> restore;  // the text between added tokens; may be empty
    std::function<void(std::string_view, std::vector<TokenId>&)> append_word;
  };

  Parts(const Field& root, const std::vector<AddedToken>& added_by_config);

  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens, int max_tokens,
                              const Steps& steps) const;
  /// Null for an id that the tokenizer lacks.
  const Token* token(TokenId id) const;

  Model model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added;
  Decoder decoder;
  Frame frame;
  std::vector<std::optional<Token>> tokens_by_id;
};

}  // namespace cleave::tokenizer
