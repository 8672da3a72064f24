#include "text/grammar/json_schema/scalar_rules.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/utf8.hpp"
#include "text/grammar/regex.hpp"

namespace cleave::grammar {
namespace {

// Any JSON number of bounded length that is finite as a double.
constexpr std::string_view kAnyNumber =
    R"(^-?(0|[1-9]\d{0,18})(\.\d{1,20})?([eE](-\d{1,3}|\+?(\d\d?|1\d\d|2[0-8]\d)))?$)";

Count length_of(const Conjunction& schemas) {
  Count length;
  for (const Schema* schema : schemas) length = length & schema->length;
  return length;
}

std::vector<const Dfa*> patterns_of(const Conjunction& schemas) {
  std::vector<const Dfa*> patterns;
  for (const Schema* schema : schemas) {
    patterns.insert(patterns.end(), schema->patterns.begin(), schema->patterns.end());
  }
  return patterns;
}

/// A cache key for the numeric limits, which large schemas repeat.
std::string describe_limits(const Conjunction& schemas) {
  std::string text;
  for (const Schema* schema : schemas) {
    const auto& [lower, upper, multiple_of] = schema->number;
    if (lower) text += (lower->is_exclusive ? ">" : ">=") + lower->value.text();
    if (upper) text += (upper->is_exclusive ? "<" : "<=") + upper->value.text();
    if (multiple_of) text += '%' + multiple_of->text();
  }
  return text;
}

}  // namespace

NodeId ScalarRules::json(const Conjunction& schemas, Types types) {
  std::vector<NodeId> rules;
  if (const auto values = values_of(schemas, budget_)) {
    std::vector<NodeId> contents;
    for (const auto& [type, text] : valid_values(schemas, *values, types)) {
      std::vector<NodeId>& group = type == kString ? contents : rules;
      group.push_back(graph_.text(escape_json(text)));
    }
    return graph_.fork(quoted(graph_.choice(contents)), graph_.choice(rules));
  }
  if ((types & kNull) != 0) rules.push_back(graph_.text("null"));
  if ((types & kBoolean) != 0) rules.insert(rules.end(), {graph_.text("true"), graph_.text("false")});
  if ((types & kNumber) != 0) rules.push_back(number(schemas, (types & kFraction) == 0));
  if ((types & kString) != 0) rules.push_back(quoted(content(schemas)));
  return graph_.choice(rules);
}

NodeId ScalarRules::text(const Conjunction& schemas, RawStrings& raw, Types other) {
  if (const auto values = values_of(schemas, budget_)) {
    std::vector<NodeId> rules;
    for (const Scalar& value : valid_values(schemas, *values, kString)) {
      if (raw.allows(value.text, other)) rules.push_back(graph_.text(value.text));
    }
    return graph_.choice(rules);
  }
  const std::vector<const Dfa*> patterns = patterns_of(schemas);
  if (patterns.empty()) return raw.of_length(length_of(schemas), other);
  const auto [entry, is_new] = raw_texts_.try_emplace({patterns, length_of(schemas), other});
  if (is_new) entry->second = raw.matching(strings(schemas), other);
  return entry->second;
}

Dfa ScalarRules::strings(const Conjunction& schemas) {
  if (const auto values = values_of(schemas, budget_)) {
    std::vector<std::string> words;
    for (const Scalar& value : valid_values(schemas, *values, kString)) words.push_back(value.text);
    return one_of(words, budget_);
  }
  try {
    Dfa dfa = any_text();
    for (const Dfa* pattern : patterns_of(schemas)) dfa = intersect(dfa, *pattern, budget_);
    return with_length(dfa, length_of(schemas), budget_);
  } catch (const Error& error) {
    if (schemas.empty()) throw;
    throw Error("`pattern`, `format` and the length at {} cannot be enforced together: {}",
                schemas.back()->path, error.what());
  }
}

NodeId ScalarRules::content(const Conjunction& schemas) {
  const std::vector<const Dfa*> patterns = patterns_of(schemas);
  const auto [entry, is_new] = contents_.try_emplace({patterns, length_of(schemas)});
  if (is_new) {
    entry->second = patterns.empty() ? graph_.repeat(text_rules_.character(CharSet::all(), Escapes::json),
                                                     length_of(schemas))
                                     : text_rules_.automaton(strings(schemas), Escapes::json);
  }
  return entry->second;
}

NodeId ScalarRules::number(const Conjunction& schemas, bool only_integers) {
  const auto [entry, is_new] = numbers_.try_emplace(describe_limits(schemas) + (only_integers ? "" : "."));
  if (is_new) {
    std::optional<Dfa> dfa = limited_numbers(schemas, only_integers);
    if (!dfa) dfa = only_integers ? numbers_within({}, true, budget_) : compile_regex(kAnyNumber, budget_);
    entry->second = text_rules_.automaton(*dfa, Escapes::none);
  }
  return entry->second;
}

std::optional<Dfa> ScalarRules::limited_numbers(const Conjunction& schemas, bool only_integers) {
  std::optional<Dfa> all;
  for (const Schema* schema : schemas) {
    if (!schema->number.has_any()) continue;
    try {
      Dfa dfa = numbers_within(schema->number, only_integers, budget_);
      all = all ? intersect(*all, dfa, budget_) : std::move(dfa);
    } catch (const Error& error) {
      throw Error("{} at {} cannot be enforced: {}",
                  schema->number.multiple_of ? "`multipleOf`" : "the bounds", schema->path, error.what());
    }
  }
  return all;
}

std::vector<Scalar> ScalarRules::valid_values(const Conjunction& schemas, const std::set<Scalar>& values,
                                              Types types) {
  const std::optional<Dfa> numbers =
      (types & kNumber) != 0 ? limited_numbers(schemas, /*only_integers=*/false) : std::nullopt;
  const std::vector<const Dfa*> patterns = patterns_of(schemas);
  const Count length = length_of(schemas);
  const auto is_valid = [&](const Scalar& value) {
    budget_.spend((1 + std::ssize(patterns)) * (1 + std::ssize(value.text) / 4));
    if ((value.type & kNumber) != 0) return !numbers || numbers->accepts(value.text);
    return value.type != kString ||
           (length.allows(std::ssize(code_points(value.text))) &&
            std::ranges::all_of(patterns, [&](const Dfa* pattern) { return pattern->accepts(value.text); }));
  };
  std::vector<Scalar> valid;
  for (const Scalar& value : values) {
    if ((value.type & types) != 0 && is_valid(value)) valid.push_back(value);
  }
  return valid;
}

}  // namespace cleave::grammar
