#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "text/grammar/dfa.hpp"
#include "text/grammar/json_schema/numbers.hpp"
#include "text/grammar/strictness.hpp"
#include "text/reply/value_types.hpp"

namespace cleave::grammar {

using reply::kNull, reply::kBoolean, reply::kInteger, reply::kFraction, reply::kNumber;
using reply::kString, reply::kArray, reply::kObject;
using reply::Types, reply::kAnyType;

struct Scalar {
  Types type;
  std::string text;  // of a string, without quotes or escapes
  auto operator<=>(const Scalar&) const = default;
};

/// The validated keywords of one JSON Schema. A null pointer stands for an absent keyword.
struct Schema {
  struct Choice {
    std::vector<const Schema*> branches;
    bool is_exclusive = false;
  };

  struct PatternProperty {
    const Dfa* names;  // null under Strictness::types_only
    const Schema* value;
  };

  std::string path;
  std::vector<const Schema*> all_of;  // and `$ref`
  std::vector<Choice> choices;

  bool asserts = false;  // whether any field below is set
  Types types = kAnyType;
  std::optional<std::set<Scalar>> values;
  NumberLimits number;
  std::vector<const Dfa*> patterns;  // and `format`
  Count length;

  std::vector<const Schema*> prefix_items;
  const Schema* items = nullptr;
  Count item_count;

  bool lists_properties = false;  // by name or by pattern
  std::vector<std::string> property_order;
  std::map<std::string, const Schema*> properties;
  std::vector<PatternProperty> pattern_properties;
  std::vector<std::string> required;
  const Schema* additional_properties = nullptr;
  const Schema* property_names = nullptr;
};

/// A parsed schema with all that it references. Every reference cycle passes through a property or an item.
struct SchemaDocument {
  /// In strict mode, a malformed or unsupported keyword throws an Error with its name and path.
  SchemaDocument(const OrderedJson& json, Strictness strictness, Budget& budget);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  std::deque<Schema> schemas;  // the root first
  std::map<std::string, Dfa> patterns;
};

}  // namespace cleave::grammar
