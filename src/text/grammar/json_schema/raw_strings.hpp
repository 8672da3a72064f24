#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "text/grammar/text_rules.hpp"
#include "text/reply/call_format.hpp"
#include "text/reply/value_types.hpp"

namespace cleave::grammar {

/// Rules for strings that stand unquoted between tags, and that the tool parser reads back as they are. None
/// holds what would end it, or looks like a bare value of the `other` types. All tools share these rules.
class RawStrings {
 public:
  RawStrings(const reply::ArgumentTags& tags, Graph& graph, TextRules& text_rules, Budget& budget);

  bool allows(std::string_view text, reply::Types other);
  NodeId of_length(Count length, reply::Types other);
  NodeId matching(const Dfa& strings, reply::Types other);

 private:
  /// Ways to keep the end out of a string. Each allows fewer strings than the last, with a smaller automaton.
  enum class Ban { ends, markers, character };

  const Dfa& language(Ban ban, reply::Types other);
  /// The widest language whose product with an automaton of so many states is affordable, or null.
  const Dfa* affordable_language(std::int64_t states, reply::Types other);

  Graph& graph_;
  TextRules& text_rules_;
  Budget& budget_;
  std::map<Ban, std::string> banned_patterns_;
  char32_t banned_character_;
  std::map<std::pair<Ban, reply::Types>, Dfa> languages_;
  std::map<std::pair<Count, reply::Types>, NodeId> by_length_;
};

}  // namespace cleave::grammar
