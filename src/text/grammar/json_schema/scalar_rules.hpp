#pragma once

#include <map>
#include <string>
#include <tuple>

#include "text/grammar/json_schema/conjunction.hpp"
#include "text/grammar/json_schema/raw_strings.hpp"
#include "text/grammar/text_rules.hpp"

namespace cleave::grammar {

/// Rules for the strings, numbers and literals that one alternative of a schema allows.
class ScalarRules {
 public:
  ScalarRules(Graph& graph, TextRules& text_rules, Budget& budget)
      : graph_(graph), text_rules_(text_rules), budget_(budget) {}

  NodeId json(const Conjunction& schemas, Types types);
  /// The allowed strings, unquoted and unescaped, where a value may be of the `other` types too.
  NodeId text(const Conjunction& schemas, RawStrings& raw, Types other);
  Dfa strings(const Conjunction& schemas);

 private:
  NodeId quoted(NodeId content) { return graph_.text("\"", graph_.call(content, graph_.text("\""))); }
  NodeId content(const Conjunction& schemas);
  NodeId number(const Conjunction& schemas, bool only_integers);
  std::optional<Dfa> limited_numbers(const Conjunction& schemas, bool only_integers);
  std::vector<Scalar> valid_values(const Conjunction& schemas, const std::set<Scalar>& values, Types types);

  Graph& graph_;
  TextRules& text_rules_;
  Budget& budget_;
  std::map<std::pair<std::vector<const Dfa*>, Count>, NodeId> contents_;
  std::map<std::tuple<std::vector<const Dfa*>, Count, Types>, NodeId> raw_texts_;
  std::map<std::string, NodeId> numbers_;
};

}  // namespace cleave::grammar
