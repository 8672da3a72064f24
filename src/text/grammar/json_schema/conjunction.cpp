#include "text/grammar/json_schema/conjunction.hpp"

#include <algorithm>
#include <iterator>

namespace cleave::grammar {
namespace {

constexpr int kMaxNesting = 256;
// How deep to look for a discriminator: a required property that tells the branches of a `oneOf` apart.
constexpr int kDiscriminatorDepth = 2;

class Expansion {
 public:
  explicit Expansion(Budget& budget) : budget_(budget) {}

  std::vector<Conjunction> of(const Conjunction& schemas) {
    Conjunction members;
    for (const Schema* schema : schemas) include(members, schema);
    return decide(members, 0);
  }

 private:
  void include(Conjunction& members, const Schema* schema) {
    budget_.spend(2 + std::ssize(members) / 8);
    if (std::ranges::count(members, schema) > 0) return;
    members.push_back(schema);
    for (const Schema* part : schema->all_of) include(members, part);
  }

  /// Branches on the members' next `anyOf` or `oneOf`. The first `decided` of them have a branch included.
  std::vector<Conjunction> decide(Conjunction members, std::size_t decided) {
    if (types_of(members) == 0) return {};
    std::size_t index = decided;
    for (const Schema* member : members) {
      if (index < member->choices.size()) return branch(members, decided, *member, member->choices[index]);
      index -= member->choices.size();
    }
    std::erase_if(members, [](const Schema* member) { return !member->asserts; });
    return {members};
  }

  std::vector<Conjunction> branch(const Conjunction& members, std::size_t decided, const Schema& owner,
                                  const Schema::Choice& choice) {
    if (++nesting_ > kMaxNesting) throw Error("too many `anyOf` and `oneOf` meet at {}", owner.path);
    std::vector<Conjunction> all;
    for (const Schema* chosen : choice.branches) {
      Conjunction extended = members;
      include(extended, chosen);
      const std::vector<Conjunction> found = decide(std::move(extended), decided + 1);
      budget_.spend(std::ssize(found) * (2 + std::ssize(members) / 4));
      if (choice.is_exclusive && !are_disjoint(all, found, kDiscriminatorDepth)) {
        throw Error(
            "`oneOf` at {} is supported only where a type or a required constant tells its branches "
            "apart; use `anyOf`",
            owner.path);
      }
      all.insert(all.end(), found.begin(), found.end());
    }
    --nesting_;
    return all;
  }

  bool are_disjoint(const std::vector<Conjunction>& some, const std::vector<Conjunction>& others, int depth) {
    return std::ranges::all_of(some, [&](const Conjunction& one) {
      return std::ranges::all_of(
          others, [&](const Conjunction& other) { return exclude_each_other(one, other, depth); });
    });
  }

  /// Conservative: true only if types, constants or a discriminator prove that no value satisfies both.
  bool exclude_each_other(const Conjunction& one, const Conjunction& other, int depth) {
    Conjunction both = one;
    both.insert(both.end(), other.begin(), other.end());
    budget_.spend(2 + std::ssize(both));
    if (const auto values = values_of(both, budget_)) return values->empty();
    const Types types = types_of(both);
    if (types != kObject || depth == 0) return types == 0;
    const auto differ_in = [&](const std::string& name) {
      budget_.spend(std::ssize(both));
      return are_disjoint(of(property_of(one, name, budget_)), of(property_of(other, name, budget_)),
                          depth - 1);
    };
    return std::ranges::any_of(
        both, [&](const Schema* schema) { return std::ranges::any_of(schema->required, differ_in); });
  }

  Budget& budget_;
  int nesting_ = 0;
};

/// Takes the names that match `pattern` out of `classes`, and returns them in classes of their own.
std::vector<NameClass> split_off(std::vector<NameClass>& classes, const Dfa& pattern, Budget& budget) {
  const auto is_empty = [](const NameClass& each) {
    return std::ranges::none_of(each.names.states, &Dfa::State::accepts);
  };
  budget.spend(std::ssize(pattern.states));
  const Dfa others = complement(pattern);
  std::vector<NameClass> inside;
  for (NameClass& each : classes) {
    budget.spend(10 + std::ssize(each.values));
    inside.push_back({intersect(each.names, pattern, budget), each.values});
    each.names = intersect(each.names, others, budget);
  }
  std::erase_if(classes, is_empty);
  std::erase_if(inside, is_empty);
  return inside;
}

}  // namespace

std::vector<Conjunction> alternatives(const Conjunction& schemas, Budget& budget) {
  return Expansion(budget).of(schemas);
}

Types types_of(const Conjunction& schemas) {
  Types types = kAnyType;
  for (const Schema* schema : schemas) types &= schema->types;
  return types;
}

std::optional<std::set<Scalar>> values_of(const Conjunction& schemas, Budget& budget) {
  const Types types = types_of(schemas);
  std::optional<std::set<Scalar>> left;
  for (const Schema* schema : schemas) {
    if (!schema->values) continue;
    std::set<Scalar> kept;
    for (const Scalar& value : *schema->values) {
      budget.spend(3 + std::ssize(value.text) / 16);
      if ((value.type & types) != 0 && (!left || left->contains(value))) kept.insert(value);
    }
    left = std::move(kept);
  }
  return left;
}

Conjunction property_of(const Conjunction& schemas, const std::string& name, Budget& budget) {
  Conjunction parts;
  for (const Schema* schema : schemas) {
    const std::size_t before = parts.size();
    if (const auto listed = schema->properties.find(name); listed != schema->properties.end())
      parts.push_back(listed->second);
    for (const auto& [names, value] : schema->pattern_properties) {
      budget.spend(1 + std::ssize(name) / 4);
      if (names != nullptr && names->accepts(name)) parts.push_back(value);
    }
    if (parts.size() == before && schema->additional_properties != nullptr)
      parts.push_back(schema->additional_properties);
  }
  return parts;
}

std::vector<NameClass> classify_names(const Conjunction& schemas, Dfa names, Budget& budget) {
  std::vector<NameClass> classes = {{std::move(names)}};
  for (const Schema* schema : schemas) {
    std::vector<NameClass> matched;  // by a pattern of this schema; `classes` keeps the rest
    for (const auto& [pattern, value] : schema->pattern_properties) {
      std::vector<NameClass> inside = split_off(matched, *pattern, budget);
      std::ranges::move(split_off(classes, *pattern, budget), std::back_inserter(inside));
      for (NameClass& each : inside) {
        each.values.push_back(value);
        matched.push_back(std::move(each));
      }
    }
    for (NameClass& each : classes) {
      if (schema->additional_properties != nullptr) each.values.push_back(schema->additional_properties);
    }
    std::ranges::move(matched, std::back_inserter(classes));
  }
  return classes;
}

Conjunction gather(const Conjunction& schemas, const Schema* Schema::* keyword) {
  Conjunction parts;
  for (const Schema* schema : schemas) {
    if (schema->*keyword != nullptr) parts.push_back(schema->*keyword);
  }
  return parts;
}

Conjunction item_of(const Conjunction& schemas, std::int64_t index) {
  Conjunction parts;
  for (const Schema* schema : schemas) {
    const Schema* part =
        index < std::ssize(schema->prefix_items) ? schema->prefix_items[index] : schema->items;
    if (part != nullptr) parts.push_back(part);
  }
  return parts;
}

Types possible_types(const Conjunction& schemas, Budget& budget) {
  Types types = 0;
  for (const Conjunction& alternative : alternatives(schemas, budget)) {
    if (const auto values = values_of(alternative, budget)) {
      for (const Scalar& value : *values) types |= value.type;
    } else {
      types |= types_of(alternative);
    }
  }
  return types;
}

reply::ArgumentTypes possible_property_types(const Conjunction& schemas, Budget& budget) {
  reply::ArgumentTypes types{.others = 0};
  for (const Conjunction& alternative : alternatives(schemas, budget)) {
    const Conjunction additional = gather(alternative, &Schema::additional_properties);
    const auto has_patterns = [](const Schema* schema) { return !schema->pattern_properties.empty(); };
    if (!additional.empty() || std::ranges::none_of(alternative, has_patterns))
      types.others |= possible_types(additional, budget);
    for (const Schema* schema : alternative) {
      for (const auto& [names, value] : schema->pattern_properties)
        types.others |= possible_types({value}, budget);
      for (const std::string& name : schema->property_order) {
        budget.spend((4 + std::ssize(name) / 16) * std::ssize(alternative));
        types.listed[name] |= possible_types(property_of(alternative, name, budget), budget);
      }
    }
  }
  return types;
}

}  // namespace cleave::grammar
