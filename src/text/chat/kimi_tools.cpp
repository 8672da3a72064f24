#include "text/chat/kimi_tools.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/from_json.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"

namespace cleave::chat {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Value;

/// Writes one function as a TypeScript type. Throws an Error for a schema that has no such form.
class TypeScriptWriter {
 public:
  explicit TypeScriptWriter(std::string& text) : text_(text) {}

  void write_function(const Dict& function) {
    const Value given = function.get("parameters");
    const Dict parameters = given.is_true() ? given.as_dict() : Dict();
    // The interfaces come first, but only writing the parameters finds them.
    const std::size_t start = text_.size();
    write_object(parameters, "");
    const std::string type = refers_to_root_ ? "parameters" : text_.substr(start);
    text_.resize(start);
    if (refers_to_root_) write_root_interface(parameters);
    for (const auto& [name, schema] : Dict(definitions_)) {
      write_comment(schema.as_dict().get("description"), "");
      put("interface ", name.as_string(), " ");
      write_type(schema, "");
      put("\n");
    }
    write_comment(function.get("description"), "");
    put("type ", function.get("name").as_string(), " = (_: ", type, ") => any;\n");
  }

 private:
  void put(const auto&... pieces) { (jinja::append_checked(text_, pieces), ...); }

  void write_list(const auto& items, std::string_view separator, const auto& write_item) {
    std::string_view before;
    for (const auto& item : items) {
      put(std::exchange(before, separator));
      write_item(item);
    }
  }

  void write_comment(const Value& description, const std::string& indent) {
    if (!description.is_true()) return;
    const std::string lines = description.as_string() + '\n';
    for (std::string_view rest = lines; !rest.empty();) {
      if (!rest.starts_with('\n')) put(indent, "// ");
      put(take_prefix(rest, rest.find('\n') + 1));
    }
  }

  /// The description, and the bounds that TypeScript cannot express.
  void write_comments(const Value& value, const std::string& indent) {
    if (!value.is(Kind::dict)) return;
    const Dict& schema = value.as_dict();
    write_comment(schema.get("description"), indent);
    if (schema.find("$ref") || schema.find("anyOf") || schema.find("enum")) return;
    const Value type = schema.get("type");
    std::vector<std::string_view> keywords;
    if (type == "string") keywords = {"maxLength", "minLength", "pattern"};
    if (type == "number" || type == "integer") keywords = {"maximum", "minimum"};
    if (type == "array") keywords = {"maxItems", "minItems"};
    std::erase_if(keywords, [&](std::string_view keyword) { return !schema.find(keyword); });
    if (keywords.empty()) return;
    put(indent, "// ");
    write_list(keywords, ", ",
               [&](std::string_view key) { put(key, ": ", jinja::to_text(schema.get(key))); });
    put("\n");
  }

  void write_type(const Value& value, const std::string& indent) {
    if (value.is(Kind::boolean)) return put(value.is_true() ? "any" : "null");
    const Dict& schema = value.as_dict();
    if (schema.size() == 0) return put("any");
    if (const Value* reference = schema.find("$ref")) return write_reference(reference->as_string());
    if (const Value* branches = schema.find("anyOf"))
      return write_list(branches->as_items(), " | ",
                        [&](const Value& branch) { write_type(branch, indent); });
    if (const Value* values = schema.find("enum")) {
      return write_list(values->as_items(), " | ", [&](const Value& each) {
        const char* quote = each.is_string() ? "\"" : "";
        put(quote, jinja::to_text(each), quote);
      });
    }
    const Value type = schema.get("type");
    if (type == "object") return write_object(schema, indent);
    if (type == "array") return write_array(schema.get("items"), indent);
    write_list(type.is(Kind::list) ? type.as_items() : jinja::Items{type}, " | ", [&](const Value& each) {
      static const std::map<std::string_view, std::string_view> renamed = {
          {"integer", "number"}, {"object", "{}"}, {"array", "Array<any>"}};
      const std::string_view name = each.as_string();
      put(renamed.contains(name) ? renamed.at(name) : name);
    });
  }

  void write_reference(std::string_view reference) {
    refers_to_root_ = refers_to_root_ || reference == "#";
    if (reference == "#") return put("parameters");
    const std::string_view name = reference.substr(reference.rfind('/') + 1);
    if (!reference.starts_with("#/$defs/") || !definitions_.find(name)) throw Error("an unknown reference");
    put(name);
  }

  void write_array(const Value& items, const std::string& indent) {
    if (!items.is_true()) return put("Array<any>");
    put("Array<\n");
    const std::size_t start = text_.size();
    write_comments(items, indent + "  ");
    if (text_.size() == start) {  // Without comments it takes one line.
      text_.pop_back();
      write_type(items, indent);
    } else {
      put(indent, "  ");
      write_type(items, indent + "  ");
      put("\n", indent);
    }
    put(">");
  }

  struct Property {
    std::string name;
    Value schema;
    bool is_required;
  };

  static std::vector<Property> properties_of(const Dict& schema) {
    if (!schema.find("properties")) return {};
    std::set<std::string> required;
    const Value names = schema.get("required", jinja::Items());
    for (const Value& name : names.as_items()) required.insert(name.as_string());
    std::vector<Property> properties;
    const Value listed = schema.get("properties");
    for (const auto& [name, property] : listed.as_dict())
      properties.push_back({name.as_string(), property, required.contains(name.as_string())});
    return properties;
  }

  void write_property(const Property& property, const std::string& indent) {
    write_comments(property.schema, indent);
    const Value* fallback =
        property.schema.is(Kind::dict) ? property.schema.as_dict().find("default") : nullptr;
    if (fallback != nullptr && !fallback->is(Kind::none)) {
      put(indent,
          "// Default: ", fallback->is_number() ? jinja::to_repr(*fallback) : jinja::to_json(*fallback, {}),
          "\n");
    }
    put(indent, property.name, property.is_required ? ": " : "?: ");
    write_type(property.schema, indent);
  }

  void write_object(const Dict& schema, const std::string& indent) {
    if (const Value definitions = schema.get("$defs"); definitions.is_true()) {
      for (const auto& [name, definition] : definitions.as_dict()) definitions_.set(name, definition);
    }
    std::vector<Property> properties = properties_of(schema);
    std::ranges::sort(properties, {}, [](const Property& each) {
      return std::pair(!each.is_required, std::string_view(each.name));
    });
    const Value others = schema.get("additionalProperties", Value::none());
    if (properties.empty() && others.is(Kind::none)) return put("{}");
    put("{\n");
    write_list(properties, ",\n", [&](const Property& property) { write_property(property, indent + "  "); });
    if (!others.is(Kind::none)) {
      put(properties.empty() ? "" : ",\n", indent, "  [k: string]: ");
      if (others == false) {
        put("never");
      } else {
        write_type(others, indent + "  ");
      }
    }
    put("\n", indent, "}");
  }

  void write_root_interface(const Dict& schema) {
    const std::vector<Property> properties = properties_of(schema);
    const char* line_break = properties.empty() ? "" : "\n";
    put("interface parameters {", line_break);
    write_list(properties, ",\n", [&](const Property& property) { write_property(property, "  "); });
    put(line_break, "}\n");
  }

  std::string& text_;
  Dict definitions_;
  bool refers_to_root_ = false;
};

OrderedJson with_sorted_keys(const OrderedJson& value) {
  if (!value.is_structured()) return value;
  OrderedJson sorted(value.type());
  if (value.is_array()) {
    for (const OrderedJson& item : value) sorted.push_back(with_sorted_keys(item));
    return sorted;
  }
  std::map<std::string_view, const OrderedJson*> members;
  for (const auto& [key, member] : value.get_ref<const OrderedJson::object_t&>()) members[key] = &member;
  // Appending skips OrderedJson's linear search for each key.
  auto& entries = sorted.get_ref<OrderedJson::object_t&>();
  entries.reserve(members.size());
  for (const auto& [key, member] : members) entries.emplace_back(key, with_sorted_keys(*member));
  return sorted;
}

}  // namespace

void prepare_kimi_tools(OrderedJson& variables) {
  variables["tools"] = with_sorted_keys(variables["tools"]);
  try {
    std::string text = "# Tools\n\n## functions\nnamespace functions {\n";
    for (const OrderedJson& tool : variables["tools"])
      TypeScriptWriter(text).write_function(jinja::from_json(tool.at("function")).as_dict());
    variables["tools_ts_str"] = text + "}\n";
  } catch (const Error&) {
    variables.erase("tools_ts_str");
  }
}

}  // namespace cleave::chat
