#include "text/grammar/text_rules.hpp"

#include <array>

#include "base/json.hpp"
#include "text/grammar/regex.hpp"

namespace cleave::grammar {
namespace {

constexpr int kMaxIndent = 32;

}  // namespace

NodeId TextRules::character(const CharSet& set, Escapes escapes) {
  if (const auto known = characters_.find({set, escapes}); known != characters_.end()) return known->second;
  const CharSet escaped = escapes == Escapes::json ? CharSet(0, ' ' - 1) | CharSet::of(U"\"\\") : CharSet();
  const NodeId plain = utf8(set & ~escaped);
  const NodeId rule = escapes == Escapes::json ? graph_.fork(plain, json_escape(set)) : plain;
  return characters_[{set, escapes}] = rule;
}

NodeId TextRules::json_escape(const CharSet& set) {
  if (set == CharSet::all()) {
    // Half of a surrogate pair is no character, and many parsers refuse it.
    constexpr std::string_view kAnyEscape =
        R"(^\\(["\\/bfnrt]|u([0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7]|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]))"
        R"([0-9a-fA-F]{2})$)";
    return automaton(compile_regex(kAnyEscape, budget_), Escapes::none);
  }
  std::vector<NodeId> suffixes;
  for (char character = 0; character <= '\\'; ++character) {
    const std::string spelling = escape_json({&character, 1});
    if (spelling.size() > 1 && set.has(character)) suffixes.push_back(graph_.text(spelling.substr(1)));
  }
  return graph_.text("\\", graph_.choice(suffixes));
}

NodeId TextRules::utf8(const CharSet& set) {
  struct Form {
    CharSet::Range characters;
    int first_byte;
    int first_values;
  };
  constexpr std::array<Form, 4> kForms{{
      {{0, 0x7F}, 0, 128},
      {{0x80, 0x7FF}, 0xC0, 32},
      {{0x800, 0xFFFF}, 0xE0, 16},
      {{0x10000, kLastCharacter}, 0xF0, 5},
  }};
  NodeId rule = kNever;
  for (int continuations = 0; continuations < 4; ++continuations) {
    const auto [range, first_byte, values] = kForms[continuations];
    if (!set.has_any(range.low, range.high)) continue;
    const CharSet part = set & CharSet(range.low, range.high) & ~CharSet(0xD800, 0xDFFF);
    rule = graph_.fork(utf8_bytes(part, 0, first_byte, values, continuations), rule);
  }
  return rule;
}

/// The rule for one UTF-8 byte and the `continuations` after it. The byte has `values` values from
/// `first_byte` on, which divide the code points from `base` on into equal ranges.
NodeId TextRules::utf8_bytes(const CharSet& set, char32_t base, int first_byte, int values,
                             int continuations) {
  budget_.spend(values / 4);
  while (std::ssize(any_continuations_) <= continuations) {
    any_continuations_.push_back(graph_.byte(0x80, 0xBF, any_continuations_.back()));
  }
  const char32_t width = 1U << (6 * continuations);
  const auto after = [&](int value) {
    const char32_t low = base + value * width;
    if (value == values || !set.has_any(low, low + width - 1)) return kNever;
    if (set.has_all(low, low + width - 1)) return any_continuations_[continuations];
    return utf8_bytes(set, low, 0x80, 64, continuations - 1);
  };
  NodeId rule = kNever;
  NodeId run = after(0);
  for (int start = 0, value = 1; value <= values; ++value) {
    const NodeId next = after(value);
    if (next == run) continue;
    rule = graph_.fork(graph_.byte(first_byte + start, first_byte + value - 1, run), rule);
    run = next;
    start = value;
  }
  return rule;
}

NodeId TextRules::automaton(const Dfa& dfa, Escapes escapes, const CharSet& allowed) {
  std::vector<NodeId> nodes(dfa.states.size());
  for (NodeId& node : nodes) node = graph_.declare();
  const bool allows_all = allowed == CharSet::all();
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    budget_.spend(4 * std::ssize(dfa.states[id].edges));
    std::map<int, std::vector<CharSet::Range>> by_target;
    for (const auto [low, high, target] : dfa.states[id].edges) by_target[target].push_back({low, high});
    NodeId rule = dfa.states[id].accepts ? kDone : kNever;
    for (auto& [target, ranges] : by_target) {
      const CharSet set(std::move(ranges));
      rule =
          graph_.fork(graph_.call(character(allows_all ? set : set & allowed, escapes), nodes[target]), rule);
    }
    graph_.define(nodes[id], rule);
  }
  return nodes[0];
}

NodeId TextRules::whitespace() {
  if (whitespace_ == kNever) {
    const NodeId indent = graph_.repeat(character(CharSet::of(U" \t"), Escapes::none), {0, kMaxIndent});
    whitespace_ = graph_.choice({kDone, graph_.text(" "), graph_.repeat(graph_.text("\n"), {1, 2}, indent)});
  }
  return whitespace_;
}

}  // namespace cleave::grammar
