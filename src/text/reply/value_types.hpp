#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace cleave::reply {

/// A bit set of JSON types.
using Types = unsigned;
constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
constexpr Types kNumber = kInteger | kFraction;
constexpr Types kAnyType = 127;

/// The types that a tool's schema allows for each of its arguments.
struct ArgumentTypes {
  std::map<std::string, Types, std::less<>> listed;
  Types others = kAnyType;

  /// Any type for an argument that the schema forbids.
  Types of(std::string_view key) const;
};

/// The tools that a reply may call, by name.
using KnownTools = std::map<std::string, ArgumentTypes, std::less<>>;

bool is_json(std::string_view text);
/// `text` if it is JSON, or else the JSON string that holds it.
std::string json_or_string(std::string_view text);

/// The JSON for a value that was written without quotes or a type. It is a string, unless the text is JSON of
/// another of the `allowed` types, or no string is allowed.
std::string read_bare_value(std::string_view text, Types allowed);
/// Whether `read_bare_value` makes a string of every text that starts with this character.
bool starts_bare_string(char first, Types allowed);
/// The characters with which a bare value of one of `types` may start.
std::string bare_value_starts(Types types);
/// A regular expression for the strings that must not be written bare where `types` are allowed too: those
/// that may be taken for one of them, null apart, and those that leave a JSON string open, which later
/// arguments could close. Only the latter matter for kAnyType.
std::string ambiguous_text_pattern(Types types);

}  // namespace cleave::reply
