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
  explicit BpeModel(const Field& model);
  /// tiktoken's BPE, which has ranks in place of a list of merges.
  explicit BpeModel(Vocabulary ranks);

  /// Appends the word's tokens. It may stop early once `ids` has more than `max_ids`.
  void append_word(std::string_view word, std::vector<TokenId>& ids, int max_ids) const;
  /// Appends the tokens of the word's characters, without merging them.
  void append_characters(std::string_view word, std::vector<TokenId>& ids) const;
  /// Whether `id` is the unknown token or a byte-fallback token.
  bool is_fallback(TokenId id) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  void append_merged(std::string_view word, std::vector<TokenId>& ids) const;
  /// Byte fallback. Returns false, and appends nothing, if one of the bytes has no token.
  bool append_bytes(std::string_view character, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  Merges merges_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
  std::optional<TokenId> unknown_id_;
  bool fuse_unknown_ = false;
  bool ignore_merges_;
};

}  // namespace cleave::tokenizer
