#include "text/grammar/json_schema/schema.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include <nlohmann/json.hpp>

#include "text/grammar/json_schema/formats.hpp"
#include "text/grammar/regex.hpp"

namespace cleave::grammar {
namespace {

constexpr int kMaxComposition = 64;

/// Assertions that we cannot enforce. By the specification, any other unread keyword asserts nothing.
constexpr auto kUnsupported = std::to_array<std::string_view>(
    {"not", "if", "contains", "uniqueItems", "unevaluatedItems", "minProperties", "maxProperties",
     "unevaluatedProperties", "dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef",
     "$recursiveRef"});
/// pydantic's names for strings that may be anything.
constexpr auto kFreeFormats =
    std::to_array<std::string_view>({"password", "binary", "path", "file-path", "directory-path"});

/// A keyword is valid, but cannot be enforced.
struct Unenforceable : Error {
  using Error::Error;
};

void require(bool holds, std::string_view what) {
  if (!holds) throw Error("must be {}", what);
}

const std::string& read_string(const OrderedJson& value) {
  require(value.is_string(), "a string");
  return value.get_ref<const std::string&>();
}

Decimal read_decimal(const OrderedJson& value) {
  require(value.is_number(), "a number");
  return value.is_number_float() ? Decimal(value.get<double>()) : Decimal(value.dump());
}

std::int64_t read_count(const OrderedJson& value) {
  const double count = value.is_number() ? value.get<double>() : -1;
  require(count >= 0 && count == std::trunc(count), "a whole number, 0 or more");
  return static_cast<std::int64_t>(std::min(count, 1e15));
}

Types read_type(const OrderedJson& name) {
  static const std::map<std::string, Types> types = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  const auto found = name.is_string() ? types.find(read_string(name)) : types.end();
  require(found != types.end(),
          "null, boolean, integer, number, string, array or object, or a list of those");
  return found->second;
}

Scalar read_scalar(const OrderedJson& value) {
  if (value.is_string()) return {kString, read_string(value)};
  if (!value.is_number()) return {value.is_null() ? kNull : kBoolean, value.dump()};
  const Decimal number = read_decimal(value);
  return {number.fraction.empty() ? kInteger : kFraction, number.text()};
}

/// Splits a JSON pointer in a URI fragment into its unescaped reference tokens.
std::vector<std::string> split_pointer(std::string_view pointer) {
  std::vector<std::string> steps;
  while (!pointer.empty()) {
    std::size_t used = 1;
    unsigned char byte = pointer[0];
    if (byte == '/') steps.emplace_back();
    if (pointer.starts_with("~0") || pointer.starts_with("~1")) {
      byte = pointer[used++] == '0' ? '~' : '/';
    } else if (byte == '%' && pointer.size() >= 3) {
      used = std::from_chars(&pointer[1], &pointer[2] + 1, byte, 16).ptr - pointer.data();
    }
    if (pointer[0] != '/') steps.back() += static_cast<char>(byte);
    pointer.remove_prefix(used);
  }
  return steps;
}

class Reader {
 public:
  Reader(SchemaDocument& document, const OrderedJson& root, Strictness strictness, Budget& budget)
      : document_(document),
        root_(root),
        is_strict_(strictness == Strictness::strict),
        must_be_valid_(is_strict_ || strictness == Strictness::well_formed),
        reads_patterns_(strictness != Strictness::types_only),
        budget_(budget) {}

  /// Uses a queue and not recursion, as `$ref` can form chains of any length.
  void read_all() {
    schema_at(root_, "#");
    for (; !unread_.empty(); unread_.pop_front()) read(*unread_.front().first, *unread_.front().second);
    for (const Schema& schema : document_.schemas) composition_depth(schema, 0);
  }

 private:
  Schema& add(const std::string& path) {
    budget_.spend(50 + std::ssize(path) / 8);
    return document_.schemas.emplace_back(Schema{path});
  }

  const Schema* schema_at(const OrderedJson& json, const std::string& path) {
    Schema*& schema = by_address_[&json];
    if (schema != nullptr) return schema;
    schema = &add(path);
    unread_.emplace_back(&json, schema);
    return schema;
  }

  std::vector<const Schema*> schemas_at(const OrderedJson& list, const std::string& path) {
    require(list.is_array(), "a list of schemas");
    std::vector<const Schema*> schemas;
    for (const OrderedJson& json : list) {
      schemas.push_back(schema_at(json, fmt::format("{}/{}", path, schemas.size())));
    }
    return schemas;
  }

  void read(const OrderedJson& json, Schema& schema) {
    if (json.is_boolean()) {
      schema.asserts = !json.get<bool>();
      schema.types = schema.asserts ? 0 : kAnyType;
      return;
    }
    if (!json.is_object() && !must_be_valid_) return;
    if (!json.is_object()) throw Error("the schema at {} must be an object or a boolean", schema.path);
    for (const auto& [key, value] : json.get_ref<const OrderedJson::object_t&>()) {
      try {
        const std::string path = fmt::format("{}/{:.64}", schema.path, key);
        if (read_composition(key, value, path, schema)) continue;
        if (read_general(key, value, schema) || read_number(key, value, schema.number) ||
            read_string_keyword(key, json, schema) || read_array(key, json, path, schema) ||
            read_object(key, value, path, schema)) {
          schema.asserts = true;
        } else if (is_unsupported(key, value, &json == &root_)) {
          throw Unenforceable("is not supported");
        }
      } catch (const Error& error) {
        const bool is_valid = dynamic_cast<const Unenforceable*>(&error) != nullptr;
        if (is_valid ? is_strict_ : must_be_valid_)
          throw Error("`{}` at {} {}", key, schema.path, error.what());
      }
    }
    // Without the patterns, it would wrongly apply to the names that they cover.
    const auto patterns = json.find("patternProperties");
    if (patterns != json.end() && patterns->size() != schema.pattern_properties.size())
      schema.additional_properties = nullptr;
  }

  static bool is_unsupported(const std::string& key, const OrderedJson& value, bool is_root) {
    if (key == "$id") return !is_root && !read_string(value).starts_with('#');  // it would move `$ref`'s base
    if ((key == "uniqueItems" && value == false) || (key == "minProperties" && value == 0)) return false;
    return std::ranges::count(kUnsupported, key) > 0;
  }

  bool read_composition(const std::string& key, const OrderedJson& value, const std::string& path,
                        Schema& schema) {
    if (key == "$ref") {
      schema.all_of.push_back(resolve(read_string(value)));
    } else if (key == "allOf") {
      for (const Schema* part : schemas_at(value, path)) schema.all_of.push_back(part);
    } else if (key == "anyOf" || key == "oneOf") {
      schema.choices.push_back({schemas_at(value, path), key == "oneOf" && is_strict_});
    } else if (key == "const") {
      schema.all_of.push_back(constant(value, path));
    } else if (key == "enum") {
      require(value.is_array(), "a list");
      Schema& scalars = add(path);
      scalars.asserts = true;
      std::set<Scalar>& values = scalars.values.emplace();
      Schema::Choice choice{{&scalars}};
      for (const OrderedJson& member : value) {
        budget_.spend(10);
        if (member.is_structured()) choice.branches.push_back(constant(member, path));
        if (member.is_primitive()) values.insert(read_scalar(member));
      }
      schema.choices.push_back(std::move(choice));
    } else {
      return false;
    }
    return true;
  }

  const Schema* resolve(const std::string& reference) {
    const Schema*& known = by_reference_[reference];
    if (known != nullptr) return known;
    require(reference == "#" || reference.starts_with("#/"),
            "a pointer into this schema, such as #/$defs/name");
    const OrderedJson* json = &root_;
    for (const std::string& step : split_pointer(std::string_view(reference).substr(1))) {
      budget_.spend(static_cast<std::int64_t>(json->size()) / 16);
      std::size_t index = json->size();
      std::from_chars(step.data(), step.data() + step.size(), index);
      const bool is_there = json->is_array() ? index < json->size() : json->contains(step);
      if (!is_there) throw Error("points to {:.200}, which does not exist", reference);
      json = json->is_array() ? &json->at(index) : &json->at(step);
    }
    return known = schema_at(*json, fmt::format("{:.200}", reference));
  }

  /// The schema that only `value` satisfies.
  const Schema* constant(const OrderedJson& value, const std::string& path) {
    Schema& schema = add(path);
    schema.asserts = true;
    if (value.is_array()) {
      schema.types = kArray;
      for (const OrderedJson& item : value) schema.prefix_items.push_back(constant(item, path));
      schema.item_count = {std::ssize(schema.prefix_items), std::ssize(schema.prefix_items)};
    } else if (value.is_object()) {
      schema.types = kObject;
      for (const auto& [name, member] : value.get_ref<const OrderedJson::object_t&>()) {
        schema.required.push_back(name);
        schema.properties[name] = constant(member, path);
      }
      schema.additional_properties = schema_at(false_, path);
    } else {
      schema.values = {read_scalar(value)};
    }
    return &schema;
  }

  static bool read_general(const std::string& key, const OrderedJson& value, Schema& schema) {
    if (key == "not" && (value == true || value == OrderedJson::object())) {
      schema.types = 0;
      return true;
    }
    if (key != "type") return false;
    Types types = value.is_array() ? 0 : read_type(value);
    for (const OrderedJson& name : value) types |= read_type(name);
    schema.types &= types;
    return true;
  }

  static bool read_number(const std::string& key, const OrderedJson& value, NumberLimits& limits) {
    if (key == "minimum" || key == "exclusiveMinimum") {
      limits.raise_lower({read_decimal(value), key != "minimum"});
    } else if (key == "maximum" || key == "exclusiveMaximum") {
      limits.reduce_upper({read_decimal(value), key != "maximum"});
    } else if (key == "multipleOf") {
      require(value.is_number() && value.get<double>() > 0, "a number above 0");
      limits.multiple_of = read_decimal(value);
    } else {
      return false;
    }
    return true;
  }

  bool read_string_keyword(const std::string& key, const OrderedJson& json, Schema& schema) {
    if (key == "minLength") {
      schema.length.min = read_count(json.at(key));
    } else if (key == "maxLength") {
      schema.length.max = read_count(json.at(key));
    } else if (key == "pattern" && reads_patterns_) {
      schema.patterns.push_back(compiled(read_string(json.at(key))));
    } else if (key == "format" && reads_patterns_) {
      const std::string& name = read_string(json.at(key));
      const auto type = json.find("type");
      const bool is_for_strings =
          type == json.end() || std::find(type->begin(), type->end(), "string") != type->end();
      if (!is_for_strings || std::ranges::count(kFreeFormats, name) > 0) return false;
      const std::optional<std::string> pattern = format_pattern(name);
      if (!pattern) throw Unenforceable("is \"{:.64}\", which is not supported", name);
      schema.patterns.push_back(compiled(*pattern));
    } else {
      return false;
    }
    return true;
  }

  const Dfa* compiled(const std::string& pattern) try {
    if (!document_.patterns.contains(pattern)) document_.patterns[pattern] = compile_regex(pattern, budget_);
    return &document_.patterns.at(pattern);
  } catch (const Error& error) {
    throw Unenforceable("cannot be enforced: {}", error.what());
  }

  bool read_array(const std::string& key, const OrderedJson& json, const std::string& path, Schema& schema) {
    // Before draft 2020-12, a list of `items` and `additionalItems` stood for `prefixItems` and `items`.
    const auto is_old_tuple = [&] { return json.contains("items") && json.at("items").is_array(); };
    if (key == "minItems") {
      schema.item_count.min = read_count(json.at(key));
    } else if (key == "maxItems") {
      schema.item_count.max = read_count(json.at(key));
    } else if (key == "prefixItems" || (key == "items" && is_old_tuple())) {
      schema.prefix_items = schemas_at(json.at(key), path);
    } else if (key == "items" || (key == "additionalItems" && is_old_tuple())) {
      schema.items = schema_at(json.at(key), path);
    } else {
      return false;
    }
    return true;
  }

  bool read_object(const std::string& key, const OrderedJson& value, const std::string& path,
                   Schema& schema) {
    if (key == "properties") {
      require(value.is_object(), "an object");
      schema.lists_properties = true;
      for (const auto& [name, property] : value.get_ref<const OrderedJson::object_t&>()) {
        schema.property_order.push_back(name);
        schema.properties[name] = schema_at(property, fmt::format("{}/{:.64}", path, name));
      }
    } else if (key == "patternProperties") {
      require(value.is_object(), "an object");
      std::vector<Schema::PatternProperty> properties;  // all or none
      for (const auto& [pattern, property] : value.get_ref<const OrderedJson::object_t&>()) {
        properties.push_back({reads_patterns_ ? compiled(pattern) : nullptr,
                              schema_at(property, fmt::format("{}/{:.64}", path, pattern))});
      }
      schema.lists_properties = schema.lists_properties || !properties.empty();
      schema.pattern_properties = std::move(properties);
    } else if (key == "required") {
      require(
          value.is_array() && std::all_of(value.begin(), value.end(), std::mem_fn(&OrderedJson::is_string)),
          "a list of names");
      for (const OrderedJson& name : value) schema.required.push_back(read_string(name));
    } else if (key == "additionalProperties") {
      schema.additional_properties = schema_at(value, path);
    } else if (key == "propertyNames") {
      schema.property_names = schema_at(value, path);
    } else {
      return false;
    }
    return true;
  }

  /// The depth of `$ref`, `allOf`, `anyOf` and `oneOf` under `schema`. Throws on a cycle or excessive depth.
  int composition_depth(const Schema& schema, int above) {
    constexpr int kInProgress = -1;
    const auto [entry, is_new] = depths_.try_emplace(&schema, kInProgress);
    int& depth = entry->second;
    if (!is_new && depth == kInProgress) {
      throw Error("the schema at {} refers to itself with no property or item between", schema.path);
    }
    if (above + depth > kMaxComposition) {
      throw Error("`$ref`, `allOf` and `anyOf` nest more than {} deep at {}", kMaxComposition, schema.path);
    }
    if (!is_new) return depth;
    int below = 0;
    const auto visit = [&](const Schema* part) {
      below = std::max(below, composition_depth(*part, above + 1));
    };
    std::ranges::for_each(schema.all_of, visit);
    for (const Schema::Choice& choice : schema.choices) std::ranges::for_each(choice.branches, visit);
    return depth = below + 1;
  }

  SchemaDocument& document_;
  const OrderedJson& root_;
  bool is_strict_;
  bool must_be_valid_;
  bool reads_patterns_;
  const OrderedJson false_ = false;
  Budget& budget_;
  std::deque<std::pair<const OrderedJson*, Schema*>> unread_;
  std::unordered_map<const OrderedJson*, Schema*> by_address_;
  std::unordered_map<std::string, const Schema*> by_reference_;
  std::unordered_map<const Schema*, int> depths_;
};

}  // namespace

SchemaDocument::SchemaDocument(const OrderedJson& json, Strictness strictness, Budget& budget) {
  Reader(*this, json, strictness, budget).read_all();
}

}  // namespace cleave::grammar
