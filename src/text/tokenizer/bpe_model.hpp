#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "base/token.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/merges.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace cleave::tokenizer {

/// The `model` component, which is always BPE here. It turns one pre-tokenized word into tokens.
class BpeModel {
 public:
  struct Options {
    bool ignore_merges = false;  // for a word that is a token as a whole
    bool byte_fallback = false;
    bool fuse_unknown = false;
    std::optional<TokenId> unknown_id;
  };

  explicit BpeModel(const Field& model);
  BpeModel(Vocabulary vocabulary, Merges merges, const Options& options);

  /// Appends the word's tokens. It may stop early once `ids` has more than `max_ids`.
  void append_word(std::string_view word, std::vector<TokenId>& ids, int max_ids) const;
  /// Appends the tokens of the word's characters, without merging them.
  void append_characters(std::string_view word, std::vector<TokenId>& ids) const;
  /// Whether `id` is the unknown token or a byte-fallback token.
  bool is_fallback(TokenId id) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  using ByteIds = std::array<std::optional<TokenId>, 256>;

  ByteIds find_byte_ids() const;
  void append_merged(std::string_view word, std::vector<TokenId>& ids) const;
  /// Byte fallback. Returns false, and appends nothing, if one of the bytes has no token.
  bool append_bytes(std::string_view character, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  Merges merges_;
  Options options_;
  ByteIds byte_ids_ = find_byte_ids();
};

}  // namespace cleave::tokenizer
