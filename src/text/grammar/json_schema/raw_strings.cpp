#include "text/grammar/json_schema/raw_strings.hpp"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "base/strings.hpp"
#include "base/utf8.hpp"
#include "text/grammar/regex.hpp"

namespace cleave::grammar {
namespace {

std::string literal_pattern(std::u32string_view text) {
  std::string pattern;
  for (const char32_t character : text) pattern += fmt::format("\\u{{{:x}}}", std::uint32_t{character});
  return pattern;
}

/// Which keys a call has given is not tracked, so a marker that needs a new key counts before any.
std::string end_pattern(const reply::ArgumentTags& tags, bool needs_followers) {
  std::vector<std::string> choices;
  for (const reply::ValueEnd& end : tags.value_ends) {
    // The line break before a value can start a marker too.
    const bool starts_line = end.marker.starts_with('\n');
    choices.push_back((starts_line ? "(^|\n)" : "") +
                      literal_pattern(code_points(end.marker.substr(starts_line ? 1 : 0))));
    if (!needs_followers || end.followers.empty()) continue;
    std::vector<std::string> followers;
    followers.reserve(end.followers.size());
    for (const std::string_view tag : end.followers) followers.push_back(literal_pattern(code_points(tag)));
    choices.back() += fmt::format("[{}]*({})", " \t\r\n", fmt::join(followers, "|"));
  }
  return fmt::format("{}", fmt::join(choices, "|"));
}

/// The least common character of those that all the markers have.
char32_t rarest_character(const reply::ArgumentTags& tags) {
  const std::u32string characters = code_points(trimmed(tags.close));
  const char32_t largest = std::ranges::max(characters);
  return largest >= 0x80 ? largest : characters[0];
}

}  // namespace

RawStrings::RawStrings(const reply::ArgumentTags& tags, Graph& graph, TextRules& text_rules, Budget& budget)
    : graph_(graph), text_rules_(text_rules), budget_(budget), banned_character_(rarest_character(tags)) {
  banned_patterns_ = {{Ban::ends, end_pattern(tags, /*needs_followers=*/true)},
                      {Ban::markers, end_pattern(tags, /*needs_followers=*/false)},
                      {Ban::character, literal_pattern({&banned_character_, 1})}};
}

bool RawStrings::allows(std::string_view text, reply::Types other) {
  return language(Ban::ends, other).accepts(text);
}

NodeId RawStrings::of_length(Count length, reply::Types other) {
  const auto [entry, is_new] = by_length_.try_emplace({length, other});
  NodeId& rule = entry->second;
  if (!is_new) return rule;
  if (const Dfa* texts = affordable_language(1 + (length.is_bounded() ? length.max : length.min), other))
    return rule = text_rules_.automaton(with_length(*texts, length, budget_), Escapes::none);
  // A repetition is small for any length. It has no states, so the first character must settle the type.
  const CharSet allowed = ~CharSet(banned_character_, banned_character_);
  const CharSet starts = other == 0 ? CharSet() : CharSet::of(code_points(reply::bare_value_starts(other)));
  const NodeId rest = graph_.repeat(text_rules_.character(allowed, Escapes::none), length.after(1));
  return rule = graph_.fork(graph_.call(text_rules_.character(allowed & ~starts, Escapes::none), rest),
                            length.min == 0 ? kDone : kNever);
}

NodeId RawStrings::matching(const Dfa& strings, reply::Types other) {
  const Dfa* texts = affordable_language(std::ssize(strings.states), other);
  const auto needs_character = [&](const Dfa::State& state) {
    return !state.accepts && state.edges.size() == 1 && state.edges[0].low == banned_character_ &&
           state.edges[0].high == banned_character_;
  };
  if (texts == nullptr && std::ranges::any_of(strings.states, needs_character))
    texts = &language(Ban::markers, other);
  if (texts == nullptr && other == 0)
    return text_rules_.automaton(strings, Escapes::none, ~CharSet(banned_character_, banned_character_));
  if (texts == nullptr) texts = &language(Ban::character, other);
  return text_rules_.automaton(intersect(strings, *texts, budget_), Escapes::none);
}

const Dfa& RawStrings::language(Ban ban, reply::Types other) {
  if (const auto known = languages_.find({ban, other}); known != languages_.end()) return known->second;
  const std::string pattern = other == 0 ? banned_patterns_.at(ban) : reply::ambiguous_text_pattern(other);
  const Dfa texts = complement(compile_regex(pattern, budget_));
  return languages_[{ban, other}] =
             other == 0 ? simplify(texts, budget_) : intersect(texts, language(ban, 0), budget_);
}

const Dfa* RawStrings::affordable_language(std::int64_t states, reply::Types other) {
  // Free and non-empty strings are the common ones, and all tools share their rules.
  if (states <= 2) return &language(Ban::ends, other);
  // Little is spent where the banned character is rare anyway, or the grammar might grow too large.
  const bool is_frugal = banned_character_ >= 0x80 || graph_.nodes().size() > kMaxNodes / 4;
  const std::int64_t max_states = is_frugal ? 400 : 4000;
  for (const Ban ban : {Ban::ends, Ban::markers, Ban::character}) {
    if (states > max_states || (ban == Ban::character && other == 0)) break;
    const Dfa& texts = language(ban, other);
    if (states * std::ssize(texts.states) <= max_states) return &texts;
  }
  return nullptr;
}

}  // namespace cleave::grammar
