#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.hpp"

namespace cleave::grammar {

/// The token bitmask: bit `id % 64` of word `id / 64` is set if the token is allowed.
using TokenMask = std::vector<std::uint64_t>;

inline void allow(TokenMask& mask, TokenId id) { mask[id >> 6] |= std::uint64_t{1} << (id & 63); }
inline void forbid(TokenMask& mask, TokenId id) { mask[id >> 6] &= ~(std::uint64_t{1} << (id & 63)); }

struct ByteRange {
  std::uint8_t low;
  std::uint8_t high;
};

/// The UTF-8 byte ranges of the plain characters: those that JSON strings, a regex's `.` and free text all
/// treat alike. Nearly all tokens have no others, so their masks are precomputed, as llguidance's slices are.
std::span<const std::vector<ByteRange>> plain_characters();

/// A trie of the tokens' bytes, flattened in depth-first order.
struct TokenTrie {
  struct Node {
    TokenId token;         // the vocabulary's size, if none ends here
    std::int32_t skip_to;  // the first node after this one's subtree
    std::uint16_t depth;
    std::uint8_t byte;
  };

  std::vector<Node> nodes;
  int max_depth = 0;
};

/// A model's tokens, indexed for computing token masks.
class Vocabulary {
 public:
  /// Longer tokens do not count as plain.
  static constexpr int kMaxPlainLength = 32;

  /// Takes the result of `ordinary_token_bytes`.
  explicit Vocabulary(std::vector<std::string> token_bytes);

  TokenId size() const { return static_cast<TokenId>(bytes_.size()); }
  std::string_view bytes(TokenId id) const { return bytes_[id]; }
  bool is_special(TokenId id) const { return id >= 0 && id < size() && bytes_[id].empty(); }
  /// Whether a byte in the range has a token of its own. Others are never generated, as they could dead-end.
  bool can_write_any(int low, int high) const { return writable_below_[high + 1] > writable_below_[low]; }

  const TokenTrie& all_tokens() const { return all_; }
  const TokenTrie& tokens_not_plain() const { return not_plain_; }
  /// The mask of plain tokens with at most `length` characters. It has a spare bit, for the id `size()`.
  const TokenMask& plain_tokens(int length) const { return plain_[length]; }

 private:
  TokenTrie make_trie(const std::vector<TokenId>& sorted) const;

  std::vector<std::string> bytes_;
  std::array<int, 257> writable_below_{};
  TokenTrie all_;
  TokenTrie not_plain_;
  std::vector<TokenMask> plain_;
};

}  // namespace cleave::grammar
