#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.hpp"

namespace cleave::tokenizer {

/// A BPE tokenizer, as a `tokenizer.json` describes it. Immutable, so any thread may use it.
class Tokenizer {
 public:
  /// Reads the tokenizer of a model's folder. A part that is not implemented is refused by name.
  static Tokenizer load(const std::filesystem::path& folder);

  /// `add_special_tokens` applies the post-processor, which is what adds a BOS. Invalid UTF-8 reads as
  /// U+FFFD. A text of more than `max_tokens` gives more ids than that, but perhaps not all.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              int max_tokens = std::numeric_limits<int>::max()) const;
  /// Always valid UTF-8. Ids that the tokenizer lacks, as in a padded vocabulary, give nothing.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens) const;
  /// What one token stands for in the middle of a text; it may be a part of a character.
  std::string token_bytes(TokenId id) const;
  /// Whether `skip_special_tokens` leaves it out.
  bool is_special(TokenId id) const;
  std::optional<TokenId> find(std::string_view token) const;

 private:
  friend class ChatTokenizer;
  friend class IncrementalDecoder;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace cleave::tokenizer
