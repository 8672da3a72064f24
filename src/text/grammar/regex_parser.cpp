#include "text/grammar/regex_parser.hpp"

#include <map>
#include <optional>
#include <string>

#include <utf8proc.h>

#include "base/utf8.hpp"

namespace cleave::grammar {
namespace {

using Kind = Regex::Kind;

constexpr int kMaxGroupDepth = 64;

/// Unicode's general categories, by their names of one letter (L) and of two (Lu).
std::map<std::u32string, CharSet> list_general_categories() {
  std::map<std::u32string, std::vector<CharSet::Range>> ranges;
  for (std::int32_t low = 0, high = 0; low <= std::int32_t{kLastCharacter}; low = ++high) {
    const utf8proc_category_t category = utf8proc_category(low);
    while (high < std::int32_t{kLastCharacter} && utf8proc_category(high + 1) == category) ++high;
    const std::u32string name = code_points(utf8proc_category_string(low));
    for (const std::u32string& key : {name, name.substr(0, 1)}) {
      ranges[key].push_back({static_cast<char32_t>(low), static_cast<char32_t>(high)});
    }
  }
  std::map<std::u32string, CharSet> categories;
  for (auto& [name, members] : ranges) categories.emplace(name, std::move(members));
  return categories;
}

bool is_single(const CharSet& set) {
  return set.ranges().size() == 1 && set.ranges()[0].low == set.ranges()[0].high;
}

class Parser {
 public:
  Parser(std::u32string_view source, Budget& budget) : source_(source), budget_(budget) {}

  Regex whole() {
    Regex regex = choice(0);
    if (!at_end()) fail("a `)` that closes nothing");
    return regex;
  }

 private:
  [[noreturn]] void fail(std::string_view what) const {
    throw Error("it has {}, near character {}", what, position_);
  }
  bool at_end() const { return position_ == source_.size(); }
  bool sees(std::u32string_view text) const { return source_.substr(position_).starts_with(text); }
  bool takes(std::u32string_view text) {
    if (!sees(text)) return false;
    position_ += text.size();
    return true;
  }
  char32_t take() {
    if (at_end()) fail("an unexpected end");
    return source_[position_++];
  }
  std::u32string take_until(char32_t closing) {
    std::u32string text;
    for (char32_t character = take(); character != closing; character = take()) text += character;
    return text;
  }

  Regex choice(int depth) {
    if (depth > kMaxGroupDepth) fail("groups that nest too deeply");
    Regex regex{Kind::choice};
    do {
      Regex& sequence = regex.children.emplace_back(Regex{Kind::sequence});
      budget_.spend(4);
      while (!at_end() && !sees(U"|") && !sees(U")")) sequence.children.push_back(repeated(atom(depth)));
    } while (takes(U"|"));
    return regex;
  }

  Regex repeated(Regex item) {
    budget_.spend(8 + std::ssize(item.characters.ranges()));
    const std::optional<Count> count = quantifier();
    if (!count) return item;
    takes(U"?");  // laziness does not change which texts match
    Regex regex{.kind = Kind::repeat, .count = *count};
    regex.children.push_back(std::move(item));
    return regex;
  }

  std::optional<Count> quantifier() {
    if (takes(U"*")) return Count{};
    if (takes(U"+")) return Count{1};
    if (takes(U"?")) return Count{0, 1};
    if (sees(U"{,")) fail("a `{,`, which dialects read differently");
    const std::size_t start = position_;
    if (const std::optional<std::int64_t> min = takes(U"{") ? number() : std::nullopt) {
      const Count count{*min, takes(U",") ? number().value_or(Count::kUnbounded) : *min};
      if (count.min > count.max) fail("a repetition whose bounds are out of order");
      if (takes(U"}")) return count;
    }
    position_ = start;
    return std::nullopt;
  }

  std::optional<std::int64_t> number() {
    const std::size_t start = position_;
    std::int64_t value = 0;
    while (!at_end() && source_[position_] >= '0' && source_[position_] <= '9') {
      value = std::min<std::int64_t>(value * 10 + (take() - '0'), 1'000'000'000);
    }
    return position_ > start ? std::optional(value) : std::nullopt;
  }

  Regex atom(int depth) {
    if (quantifier()) fail("a repetition of nothing");
    if (takes(U"^") || takes(U"\\A")) return {Kind::begin};
    if (takes(U"$") || takes(U"\\z") || takes(U"\\Z")) return {Kind::end};
    if (takes(U"(")) return group(depth);
    if (takes(U"[")) return {.kind = Kind::character, .characters = bracket()};
    if (takes(U".")) return {.kind = Kind::character, .characters = ~CharSet::of(U"\n\r\u2028\u2029")};
    return {.kind = Kind::character, .characters = member()};
  }

  Regex group(int depth) {
    Regex regex{takes(U"?=") ? Kind::lookahead : takes(U"?!") ? Kind::negative_lookahead : Kind::sequence};
    if (sees(U"?<=") || sees(U"?<!")) fail("a lookbehind, which is not supported");
    if (takes(U"?<") || takes(U"?P<")) take_until('>');
    if (!takes(U"?:") && sees(U"?")) fail("a flag or a kind of group that is not supported");
    regex.children.push_back(choice(depth + 1));
    take();
    return regex;
  }

  CharSet bracket() {
    const bool is_negated = takes(U"^");
    std::vector<CharSet::Range> ranges;
    while (!takes(U"]")) {
      if (sees(U"[:")) fail("a POSIX class, which is not supported");
      CharSet set = member();
      if (is_single(set) && !sees(U"-]") && takes(U"-")) {
        const CharSet last = member();
        if (!is_single(last) || last < set) fail("a bad range");
        set = CharSet(set.ranges()[0].low, last.ranges()[0].low);
      }
      budget_.spend(2 * std::ssize(set.ranges()));
      ranges.insert(ranges.end(), set.ranges().begin(), set.ranges().end());
    }
    const CharSet set(std::move(ranges));
    return is_negated ? ~set : set;
  }

  CharSet member() {
    const char32_t first = take();
    if (first != '\\') return {first, first};
    const char32_t letter = take();
    const auto or_opposite = [&](const CharSet& set) { return letter < 'a' ? ~set : set; };
    if (letter == 'd' || letter == 'D') return or_opposite({'0', '9'});
    if (letter == 'w' || letter == 'W') {
      return or_opposite(CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}));
    }
    if (letter == 's' || letter == 'S') {
      return or_opposite(CharSet::of(U"\t\n\v\f\r \u00A0\u1680\u2028\u2029\u202F\u205F\u3000\uFEFF") |
                         CharSet(0x2000, 0x200A));
    }
    if (letter == 'p' || letter == 'P') return or_opposite(category());
    const char32_t character = escaped(letter);
    return {character, character};
  }

  CharSet category() {
    static const std::map<std::u32string, CharSet> categories = list_general_categories();
    const auto found = categories.find(takes(U"{") ? take_until('}') : std::u32string(1, take()));
    if (found == categories.end()) fail("a Unicode property other than a general category, such as L or Nd");
    return found->second;
  }

  char32_t escaped(char32_t letter) {
    if (const std::size_t index = std::u32string_view(U"tnvfr").find(letter); index != std::string::npos) {
      return '\t' + index;
    }
    if (letter == '0' && !number()) return 0;
    if (letter == 'x') return hexadecimal({take(), take()});
    if (letter == 'u' && takes(U"{")) return hexadecimal(take_until('}'));
    if (letter == 'u') {
      const char32_t unit = hexadecimal({take(), take(), take(), take()});
      if (unit >> 10 != 0xD800 >> 10 || !takes(U"\\u")) return unit;
      return 0x10000 + ((unit & 0x3FF) << 10 | (hexadecimal({take(), take(), take(), take()}) & 0x3FF));
    }
    if (CharSet({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}).has(letter)) {
      fail(fmt::format("the escape `\\{}`, which is not supported", static_cast<char>(letter)));
    }
    return letter;
  }

  char32_t hexadecimal(const std::u32string& digits) const {
    char32_t value = 0;
    for (const char32_t digit : digits) {
      const std::size_t index = std::u32string_view(U"0123456789abcdefABCDEF").find(digit);
      value = value * 16 + static_cast<char32_t>(index < 16 ? index : index - 6);
      if (index == std::string::npos || value > kLastCharacter) fail("a bad character code");
    }
    return value;
  }

  std::u32string_view source_;
  std::size_t position_ = 0;
  Budget& budget_;
};

}  // namespace

Regex parse_regex(std::string_view source, Budget& budget) {
  budget.spend(std::ssize(source));
  return Parser(code_points(source), budget).whole();
}

}  // namespace cleave::grammar
