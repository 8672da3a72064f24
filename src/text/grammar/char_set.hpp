#pragma once

#include <compare>
#include <string_view>
#include <vector>

namespace cleave::grammar {

constexpr char32_t kLastCharacter = 0x10FFFF;

/// A set of code points, as sorted ranges that do not touch.
class CharSet {
 public:
  struct Range {
    char32_t low;
    char32_t high;  // included
    auto operator<=>(const Range&) const = default;
  };

  CharSet() = default;
  explicit CharSet(std::vector<Range> ranges);
  CharSet(char32_t low, char32_t high) : ranges_{{low, high}} {}
  static CharSet all() { return {0, kLastCharacter}; }
  static CharSet of(std::u32string_view characters);

  const std::vector<Range>& ranges() const { return ranges_; }
  bool has_all(char32_t low, char32_t high) const;
  bool has_any(char32_t low, char32_t high) const;
  bool has(char32_t character) const { return has_any(character, character); }

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

}  // namespace cleave::grammar
