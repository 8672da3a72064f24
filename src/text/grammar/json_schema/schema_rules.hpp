#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "text/grammar/json_schema/scalar_rules.hpp"

namespace cleave::grammar {

/// ArgumentTags, as rules.
struct Tags {
  NodeId open;
  NodeId before_text;
  NodeId before_json;
  NodeId close;
  NodeId separator;
  RawStrings* strings;
  char after_key;
  bool has_bare_values;
  /// Python's literals take the place of JSON's in each property for which this names some types.
  reply::ArgumentTypes python_types;
};

/// Compiles one SchemaDocument into grammar rules. The rule of an unsatisfiable schema matches nothing.
class SchemaRules {
 public:
  SchemaRules(Graph& graph, TextRules& text_rules, Spacing spacing, Budget& budget);

  NodeId json(const Schema& root, Types types);
  NodeId tagged(const Schema& root, const Tags& tags);
  /// The path of the innermost schema that nothing satisfies.
  std::string_view unsatisfiable_path(const std::vector<bool>& can_end) const;

 private:
  struct Job {
    Conjunction schemas;
    Types types;
    NodeId rule;
  };
  /// What stands around and between the members of an object or an array.
  struct Brackets {
    NodeId open;
    NodeId separator;
    NodeId close;
    NodeId close_empty;
  };

  NodeId value(const Conjunction& schemas, Types types = kAnyType);
  void run_jobs();
  NodeId array(const Conjunction& schemas);
  /// Written as JSON if `tags` is null.
  NodeId object(const Conjunction& schemas, const Tags* tags);
  /// One property with its value, starting at the first character of its name.
  NodeId member(NodeId name, const Conjunction& schemas, const Tags* tags, bool is_python = false);
  /// Any value but a string, with `True`, `False` and `None` for the literals.
  NodeId python_value(const Conjunction& schemas);
  std::vector<Dfa> allowed_names(const Conjunction& schemas);
  NodeId additional_member(const Conjunction& schemas, const std::vector<std::string>& listed,
                           const std::vector<Dfa>& allowed, const Tags* tags);

  Graph& graph_;
  TextRules& text_rules_;
  Budget& budget_;
  ScalarRules scalars_;
  Brackets braces_{};
  Brackets square_brackets_{};
  NodeId after_name_ = kNever;
  std::map<std::pair<Conjunction, Types>, NodeId> rules_;
  std::deque<Job> jobs_;  // a queue and not recursion, as a schema may be deep or hold itself
};

}  // namespace cleave::grammar
