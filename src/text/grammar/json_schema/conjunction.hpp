#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "text/grammar/json_schema/schema.hpp"

namespace cleave::grammar {

/// Schemas that a value must all satisfy, as in `allOf`. An empty conjunction allows any value.
using Conjunction = std::vector<const Schema*>;

/// Expands `$ref`, `allOf`, `anyOf` and `oneOf` into disjunctive normal form: a value satisfies `schemas`
/// exactly if it satisfies the other keywords of some result. The functions below take one such result.
std::vector<Conjunction> alternatives(const Conjunction& schemas, Budget& budget);

Types types_of(const Conjunction& schemas);
/// The scalars that `enum`, `const` and `type` allow, or nothing if there is no `enum` or `const`.
std::optional<std::set<Scalar>> values_of(const Conjunction& schemas, Budget& budget);
Conjunction property_of(const Conjunction& schemas, const std::string& name, Budget& budget);

/// Names of properties that match the same `patternProperties`, with what their values must satisfy.
struct NameClass {
  Dfa names;
  Conjunction values;
};
/// Partitions `names`, none of which may be in `properties`.
std::vector<NameClass> classify_names(const Conjunction& schemas, Dfa names, Budget& budget);

/// The schemas that `keyword` points to.
Conjunction gather(const Conjunction& schemas, const Schema* Schema::* keyword);
Conjunction item_of(const Conjunction& schemas, std::int64_t index);

// These two take any conjunction, and expand it themselves.

/// The types of the values that may satisfy `schemas`.
Types possible_types(const Conjunction& schemas, Budget& budget);
/// The same for each property of an object.
reply::ArgumentTypes possible_property_types(const Conjunction& schemas, Budget& budget);

}  // namespace cleave::grammar
