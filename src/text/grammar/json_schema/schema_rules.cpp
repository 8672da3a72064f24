#include "text/grammar/json_schema/schema_rules.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/json.hpp"

namespace cleave::grammar {
namespace {

/// The names in `properties` and then in `required`, without duplicates, in the schemas' order.
std::vector<std::string> listed_names(const Conjunction& schemas, Budget& budget) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const auto list : {&Schema::property_order, &Schema::required}) {
    for (const Schema* schema : schemas) {
      for (const std::string& name : schema->*list) {
        budget.spend((4 + std::ssize(name) / 16) * std::ssize(schemas));
        if (seen.insert(name).second) names.push_back(name);
      }
    }
  }
  return names;
}

bool has_only_listed_properties(const Schema* schema) {
  const Schema* additional = schema->additional_properties;
  return schema->pattern_properties.empty() && (additional == nullptr || additional->types == 0);
}

}  // namespace

SchemaRules::SchemaRules(Graph& graph, TextRules& text_rules, Spacing spacing, Budget& budget)
    : graph_(graph), text_rules_(text_rules), budget_(budget), scalars_(graph, text_rules, budget) {
  const bool is_free = spacing == Spacing::free;
  const NodeId space = is_free ? text_rules.whitespace() : kDone;
  const NodeId blank = graph.text(" ");
  const auto brackets = [&](std::string_view open, std::string_view close) {
    return Brackets{graph.text(open, space), graph.text(",", is_free ? space : blank),
                    graph.call(space, graph.text(close)), graph.text(close)};
  };
  braces_ = brackets("{", "}");
  square_brackets_ = brackets("[", "]");
  after_name_ = graph.text("\":", is_free ? graph.fork(blank, kDone) : blank);
}

NodeId SchemaRules::json(const Schema& root, Types types) {
  const NodeId rule = value({&root}, types);
  run_jobs();
  return rule;
}

NodeId SchemaRules::tagged(const Schema& root, const Tags& tags) {
  NodeId rule = kNever;
  for (const Conjunction& schemas : alternatives({&root}, budget_)) {
    if ((types_of(schemas) & kObject) != 0 && !values_of(schemas, budget_)) {
      rule = graph_.fork(object(schemas, &tags), rule);
    }
  }
  run_jobs();
  return rule;
}

std::string_view SchemaRules::unsatisfiable_path(const std::vector<bool>& can_end) const {
  std::string_view path = "#";
  NodeId latest = kNever;
  for (const auto& [key, rule] : rules_) {
    if (can_end[rule] || rule < latest || key.first.empty()) continue;
    latest = rule;
    path = key.first.back()->path;
  }
  return path;
}

NodeId SchemaRules::value(const Conjunction& schemas, Types types) {
  NodeId any = kNever;
  for (const Conjunction& alternative : alternatives(schemas, budget_)) {
    const Types left = types & types_of(alternative);
    if (left == 0) continue;
    NodeId& rule = rules_[{alternative, left}];
    if (rule == kNever) {
      rule = graph_.declare();
      jobs_.push_back({alternative, left, rule});
    }
    any = graph_.fork(rule, any);
  }
  return any;
}

void SchemaRules::run_jobs() {
  for (; !jobs_.empty(); jobs_.pop_front()) {
    const auto& [schemas, types, declared] = jobs_.front();
    budget_.spend(20);
    NodeId rule = scalars_.json(schemas, types);
    if (std::ranges::none_of(schemas, [](const Schema* schema) { return schema->values.has_value(); })) {
      if ((types & kArray) != 0) rule = graph_.fork(array(schemas), rule);
      if ((types & kObject) != 0) rule = graph_.fork(object(schemas, nullptr), rule);
    }
    graph_.define(declared, rule);
  }
}

NodeId SchemaRules::array(const Conjunction& schemas) {
  const auto [open, separator, close, close_empty] = square_brackets_;
  Count count;
  std::int64_t unrolled = 1;  // the first has no comma
  for (const Schema* schema : schemas) {
    count = count & schema->item_count;
    unrolled = std::max(unrolled, std::ssize(schema->prefix_items));
  }
  unrolled = std::min(unrolled, count.max);
  budget_.spend(unrolled * std::ssize(schemas));

  const NodeId further = graph_.call(separator, value(item_of(schemas, unrolled)));
  NodeId rest = graph_.repeat(further, count.after(unrolled), unrolled > 0 ? close : close_empty);
  for (std::int64_t index = unrolled - 1; index >= 0; --index) {
    rest = graph_.call(index > 0 ? separator : kDone, graph_.call(value(item_of(schemas, index)), rest));
    if (index >= count.min) rest = graph_.fork(index > 0 ? close : close_empty, rest);
  }
  return graph_.call(open, rest);
}

NodeId SchemaRules::object(const Conjunction& schemas, const Tags* tags) {
  const auto [open, separator, close, close_empty] =
      tags != nullptr ? Brackets{kDone, tags->separator, kDone, kDone} : braces_;
  const std::vector<std::string> names = listed_names(schemas, budget_);
  const std::vector<Dfa> allowed = allowed_names(schemas);
  std::set<std::string_view> required;
  for (const Schema* schema : schemas) required.insert(schema->required.begin(), schema->required.end());

  // Members branch only after their common `lead`, so that white space costs the same however many there are.
  const NodeId lead = tags != nullptr ? tags->open : graph_.text("\"");
  const NodeId between = graph_.call(separator, lead);
  const NodeId other = additional_member(schemas, names, allowed, tags);
  NodeId after_member = graph_.repeat(graph_.call(between, other), {}, close);
  NodeId members = graph_.call(other, after_member);  // starting at any member that may come next
  bool may_close = true;
  for (const std::string& name : std::views::reverse(names)) {
    budget_.spend(std::ssize(allowed) * (1 + std::ssize(name) / 4));
    const bool can_write =
        std::ranges::any_of(allowed, [&](const Dfa& dfa) { return dfa.accepts(name); }) &&
        (tags == nullptr || name.find_first_of({tags->after_key, '\n'}) == std::string::npos);
    const bool is_python = tags != nullptr && tags->python_types.of(name) != kAnyType;
    const NodeId spelled = can_write ? graph_.text(tags != nullptr ? name : escape_json(name)) : kNever;
    const NodeId written =
        graph_.call(member(spelled, property_of(schemas, name, budget_), tags, is_python), after_member);
    const bool is_optional = !required.contains(name);
    may_close = may_close && is_optional;
    members = graph_.fork(written, is_optional ? members : kNever);
    after_member = graph_.fork(graph_.call(between, members), may_close ? close : kNever);
  }
  return graph_.call(open, graph_.fork(graph_.call(lead, members), may_close ? close_empty : kNever));
}

NodeId SchemaRules::member(NodeId name, const Conjunction& schemas, const Tags* tags, bool is_python) {
  if (tags == nullptr) return graph_.sequence({name, after_name_, value(schemas)});
  // The bare string 7 is read as a number if numbers are allowed too, and might not be one that is allowed.
  const Types other = tags->has_bare_values ? possible_types(schemas, budget_) & ~(kString | kNull) : 0;
  NodeId text = kNever;
  for (const Conjunction& alternative : alternatives(schemas, budget_)) {
    if ((types_of(alternative) & kString) == 0) continue;
    const bool is_untyped = other != 0 && alternative.empty();
    text = graph_.fork(scalars_.text(alternative, *tags->strings, is_untyped ? kAnyType : other), text);
  }
  const NodeId json =
      graph_.call(tags->before_json, is_python ? python_value(schemas) : value(schemas, kAnyType & ~kString));
  return graph_.sequence({name, graph_.fork(graph_.call(tags->before_text, text), json), tags->close});
}

NodeId SchemaRules::python_value(const Conjunction& schemas) {
  static const std::map<Scalar, std::string_view> literals = {
      {{kBoolean, "true"}, "True"}, {{kBoolean, "false"}, "False"}, {{kNull, "null"}, "None"}};
  NodeId rule = value(schemas, kNumber | kArray | kObject);
  for (const Conjunction& alternative : alternatives(schemas, budget_)) {
    const std::optional<std::set<Scalar>> values = values_of(alternative, budget_);
    for (const auto& [literal, word] : literals) {
      const bool is_allowed =
          values ? values->contains(literal) : (types_of(alternative) & literal.type) != 0;
      if (is_allowed) rule = graph_.fork(graph_.text(word), rule);
    }
  }
  return rule;
}

std::vector<Dfa> SchemaRules::allowed_names(const Conjunction& schemas) {
  std::vector<Dfa> allowed;
  for (const Conjunction& alternative : alternatives(gather(schemas, &Schema::property_names), budget_)) {
    if ((types_of(alternative) & kString) != 0) allowed.push_back(scalars_.strings(alternative));
  }
  return allowed;
}

NodeId SchemaRules::additional_member(const Conjunction& schemas, const std::vector<std::string>& listed,
                                      const std::vector<Dfa>& allowed, const Tags* tags) {
  // With `properties` but no `additionalProperties`, others are valid but rarely wanted, so we allow none.
  const bool wants_any = std::ranges::none_of(schemas, &Schema::lists_properties);
  const CharSet in_tags = ~(CharSet(0, ' ' - 1) | CharSet::of(U"\"<>"));
  if (!wants_any && std::ranges::all_of(schemas, has_only_listed_properties)) return kNever;

  NodeId members = kNever;
  for (const auto& [unlisted, values] :
       classify_names(schemas, complement(one_of(listed, budget_)), budget_)) {
    if ((values.empty() && !wants_any) || types_of(values) == 0) continue;
    NodeId name = kNever;
    for (const Dfa& dfa : allowed) {
      const Dfa names = intersect(dfa, unlisted, budget_);
      name = graph_.fork(tags != nullptr ? text_rules_.automaton(names, Escapes::none, in_tags)
                                         : text_rules_.automaton(names, Escapes::json),
                         name);
    }
    members = graph_.fork(member(name, values, tags), members);
  }
  return members;
}

}  // namespace cleave::grammar
