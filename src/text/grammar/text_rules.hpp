#pragma once

#include <map>
#include <utility>

#include "text/grammar/dfa.hpp"
#include "text/grammar/graph.hpp"

namespace cleave::grammar {

enum class Escapes { none, json };

/// Lowers character sets and DFAs to grammar rules over UTF-8 bytes, with or without JSON string escapes.
class TextRules {
 public:
  TextRules(Graph& graph, Budget& budget) : graph_(graph), budget_(budget) {}

  NodeId character(const CharSet& set, Escapes escapes);
  /// The texts of `dfa` that have only `allowed` characters.
  NodeId automaton(const Dfa& dfa, Escapes escapes, const CharSet& allowed = CharSet::all());
  NodeId whitespace();

 private:
  NodeId utf8(const CharSet& set);
  NodeId utf8_bytes(const CharSet& set, char32_t base, int first_byte, int values, int continuations);
  NodeId json_escape(const CharSet& set);

  Graph& graph_;
  Budget& budget_;
  std::map<std::pair<CharSet, Escapes>, NodeId> characters_;
  std::vector<NodeId> any_continuations_{kDone};  // by their number
  NodeId whitespace_ = kNever;
};

}  // namespace cleave::grammar
