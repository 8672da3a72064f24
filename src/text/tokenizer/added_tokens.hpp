#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace cleave::tokenizer {

/// A token that is found in the text before BPE sees it.
struct AddedToken {
  explicit AddedToken(const Field& entry);

  std::string content;
  bool special;
  /// Looked for after normalization, not before.
  bool normalized;
  /// Counts only where no word character touches it.
  bool single_word;
  /// Takes the white space on that side with it.
  bool lstrip;
  bool rstrip;
};

/// Finds tokens in text, the leftmost and then the longest.
class TokenFinder {
 public:
  struct Match {
    TokenId id;
    std::size_t size;
  };

  void add(TokenId id, const AddedToken& token);
  /// The longest token with which `text` starts, whatever surrounds it.
  std::optional<Match> match(std::string_view text, Budget& budget) const;
  /// Appends the tokens to `ids`, and gives `on_text` the stretches between them, all in order.
  void split(Piece piece, Budget& budget, std::vector<TokenId>& ids, const PieceSink& on_text) const;

 private:
  struct Node {
    std::map<char, std::size_t> children;
    const AddedToken* token = nullptr;
    TokenId id = 0;
  };

  const Node* longest_prefix(std::string_view text, Budget& budget) const;

  std::vector<Node> trie_{1};
};

class AddedTokens {
 public:
  /// A later entry with the same content replaces an earlier one.
  AddedTokens(const std::vector<AddedToken>& entries, const Vocabulary& model_vocabulary,
              const Normalizer& normalizer);
  /// For tokens that have their ids. Its `vocabulary` is empty.
  AddedTokens(std::map<TokenId, AddedToken> tokens, const Normalizer& normalizer);
  // The finders point into `tokens_`.
  AddedTokens(const AddedTokens&) = delete;
  AddedTokens& operator=(const AddedTokens&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Here, the content of a `normalized` token is in its normal form.
  const std::map<TokenId, AddedToken>& by_id() const { return tokens_; }
  const TokenFinder& in_raw_text() const { return raw_; }
  const TokenFinder& in_normalized_text() const { return normalized_; }

 private:
  void fill_finders(const Normalizer& normalizer);

  Vocabulary vocabulary_;
  std::map<TokenId, AddedToken> tokens_;
  TokenFinder raw_;
  TokenFinder normalized_;
};

}  // namespace cleave::tokenizer
