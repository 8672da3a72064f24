#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace cleave::tokenizer {

/// An entry of `added_tokens`: a token that is matched in the text before the BPE model runs.
struct AddedToken {
  explicit AddedToken(const Field& entry);
  AddedToken(std::string text, bool is_special) : content(std::move(text)), special(is_special) {}

  std::string content;
  bool special;
  bool normalized = false;   // matched in the normalized text, not the raw text
  bool single_word = false;  // matches only where no word character is adjacent
  bool lstrip = false;       // the match also takes the white space on that side
  bool rstrip = false;
};

/// A trie that finds added tokens in text, with leftmost-longest matching.
class AddedTokenTrie {
 public:
  struct Match {
    TokenId id;
    std::size_t size;
  };

  void add(TokenId id, const AddedToken& token);
  /// The longest token that is a prefix of `text`. It ignores `single_word`, `lstrip` and `rstrip`.
  std::optional<Match> match(std::string_view text, Budget& budget) const;
  /// In text order, appends each match to `ids`, and passes the text between matches to `on_text`.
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

/// The added vocabulary, with one trie for the raw text and one for the normalized text.
class AddedTokens {
 public:
  /// A later entry with the same content replaces an earlier one.
  AddedTokens(const std::vector<AddedToken>& entries, const Vocabulary& model_vocabulary,
              const Normalizer& normalizer);
  /// For tokens whose ids are already assigned.
  AddedTokens(std::map<TokenId, AddedToken> tokens, const Normalizer& normalizer);
  // The tries point into `tokens_`.
  AddedTokens(const AddedTokens&) = delete;
  AddedTokens& operator=(const AddedTokens&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// The content of a `normalized` token has been through the normalizer.
  const std::map<TokenId, AddedToken>& by_id() const { return tokens_; }
  const AddedTokenTrie& in_raw_text() const { return raw_; }
  const AddedTokenTrie& in_normalized_text() const { return normalized_; }

 private:
  void build_tries(const Normalizer& normalizer);

  Vocabulary vocabulary_;
  std::map<TokenId, AddedToken> tokens_;
  AddedTokenTrie raw_;
  AddedTokenTrie normalized_;
};

}  // namespace cleave::tokenizer
