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

/// A BPE tokenizer, from a `tokenizer.json`, a `tiktoken.model` or a GGUF file. Immutable, so any thread may
/// use it.
class Tokenizer {
 public:
  /// Reads the tokenizer of a folder or a GGUF file. An unsupported component throws an Error that names it.
  static Tokenizer load(const std::filesystem::path& model);
  /// Whether the model has a tokenizer for `load` to read, sound or not.
  static bool is_in(const std::filesystem::path& model);

  /// `add_special_tokens` applies the post-processor, which is what adds a BOS. Invalid UTF-8 reads as
  /// U+FFFD. Encoding may stop early once the result has more than `max_tokens` ids.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              int max_tokens = std::numeric_limits<int>::max()) const;
  /// Always valid UTF-8. Ids that the tokenizer lacks, as in a padded vocabulary, give nothing.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens) const;
  /// The bytes that a token decodes to in the middle of a text. They may be an incomplete character.
  std::string token_bytes(TokenId id) const;
  /// Whether `skip_special_tokens` leaves it out.
  bool is_special(TokenId id) const;
  std::optional<TokenId> find(std::string_view token) const;

 private:
  friend class ChatTokenizer;
  friend class IncrementalDecoder;
  struct Pipeline;
  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace cleave::tokenizer
