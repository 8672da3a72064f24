#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>

#include "base/token.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace cleave::tokenizer {

/// The BPE merges: ranked rules that each join two tokens into one.
class Merges {
 public:
  Merges(const Field& list, const Vocabulary& vocabulary);
  /// As in tiktoken: any two tokens join if the result is a token, whose id is the rank.
  explicit Merges(const Vocabulary& vocabulary);

  /// Joins neighbours in place, lowest rank first and then leftmost, in O(n log n). Returns how many remain.
  std::size_t apply(std::span<TokenId> word) const;

 private:
  struct Rule {
    std::int32_t rank;
    TokenId result;
  };

  const Rule* find(TokenId left, TokenId right) const;

  std::unordered_map<std::uint64_t, Rule> rules_;
};

}  // namespace cleave::tokenizer
