#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/components.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::tokenizer {

/// The components of a tokenizer.json. Encoding runs added tokens, normalizer, pre-tokenizer, model and
/// post-processor, in that order.
struct Tokenizer::Pipeline {
  struct Token {
    /// Both are decoded at load time, so that decoding cannot fail in the middle of a reply.
    std::string bytes;
    std::string bytes_if_first;
    bool special;
  };

  /// The steps that ChatTokenizer overrides.
  struct Hooks {
    const AddedTokens& added;
    std::function<std::string(std::string_view)> restore;  // optional; rewrites the normalized text
    std::function<void(std::string_view, std::vector<TokenId>&)> append_word;
  };

  Pipeline(const Field& root, const std::map<TokenId, AddedToken>& added_by_config);
  explicit Pipeline(Components components);

  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens, int max_tokens,
                              const Hooks& hooks) const;
  /// Null for an id that the tokenizer lacks.
  const Token* token(TokenId id) const;

  BpeModel model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added;
  Decoder decoder;
  PostProcessor post_processor;
  std::vector<std::optional<Token>> tokens_by_id;

 private:
  void decode_all_tokens();
};

}  // namespace cleave::tokenizer
