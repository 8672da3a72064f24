#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/token.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace cleave::tokenizer {

/// The BPE merges: ranked rules that each join two tokens into one.
class Merges {
 public:
  /// Deriving a token's merges takes time quadratic in its length. Real ones have up to about 1,000 bytes.
  static constexpr std::size_t kMaxTokenBytes = 8192;

  Merges() = default;
  Merges(const Field& list, const Vocabulary& vocabulary);
  /// As in tiktoken and SentencePiece: any two tokens join if the result is a token that has a rank.
  Merges(const Vocabulary& vocabulary, const std::function<std::optional<int>(TokenId)>& rank_of);

  /// Adds a rule that ranks after all before it. If the vocabulary lacks one of its three tokens, it returns
  /// that token instead.
  std::optional<std::string> add(std::string_view left, std::string_view right, const Vocabulary& vocabulary);

  /// Joins neighbours in place, lowest rank first and then leftmost, in O(n log n). Returns how many remain.
  std::size_t apply(std::span<TokenId> word) const;

 private:
  struct Rule {
    std::int32_t rank;
    TokenId result;
  };

  const Rule* find(TokenId left, TokenId right) const;

  std::unordered_map<std::uint64_t, Rule> rules_;
  std::int32_t next_rank_ = 0;
};

}  // namespace cleave::tokenizer
