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

/// Turns one word into tokens.
class Model {
 public:
  explicit Model(const Field& model);

  /// It may stop once there are more than `max_ids`.
  void append_word(std::string_view word, std::vector<TokenId>& ids, int max_ids) const;
  /// Without merges.
  void append_characters(std::string_view word, std::vector<TokenId>& ids) const;
  /// Whether it stands in for a character that has no token.
  bool is_fallback(TokenId id) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  void append_merged(std::string_view word, std::vector<TokenId>& ids) const;
  /// False if one of the bytes has no token.
  bool append_bytes(std::string_view character, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  Merges merges_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
  std::optional<TokenId> unknown_id_;
  std::size_t longest_token_bytes_ = 0;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace cleave::tokenizer
