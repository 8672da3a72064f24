#include "text/reply/value_types.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/strings.hpp"

namespace cleave::reply {
namespace {

bool is_json(std::string_view text) {
  // The library skips a byte order mark, and stops at a NUL.
  return !text.starts_with("\uFEFF") && text.find('\0') == std::string_view::npos && Json::accept(text);
}

std::string json_string(std::string_view text) { return fmt::format("\"{}\"", escape_json(text)); }

Types type_of_json(std::string_view json) {
  switch (json.front()) {
    case '{': return kObject;
    case '[': return kArray;
    case '"': return kString;
    case 'n': return kNull;
    case 't':
    case 'f': return kBoolean;
    default: return json.find_first_of(".eE") == std::string_view::npos ? kInteger : kFraction;
  }
}

/// Qwen3-Coder's and Qwen3.5's templates print scalars as Python does, so their models write them that way.
std::string_view from_python(std::string_view text) {
  if (text == "True") return "true";
  if (text == "False") return "false";
  return text == "None" ? "null" : text;
}

}  // namespace

Types ArgumentTypes::of(std::string_view key) const {
  const auto entry = listed.find(key);
  const Types types = entry == listed.end() ? others : entry->second;
  return types == 0 ? kAnyType : types;
}

std::string json_or_string(std::string_view text) {
  return is_json(text) ? std::string(text) : json_string(text);
}

std::string read_bare_value(std::string_view text, Types allowed) {
  const std::string_view json = allowed == kAnyType ? trimmed(text) : from_python(trimmed(text));
  const bool is_value =
      is_json(json) && ((allowed & kString) == 0 || (type_of_json(json) & allowed & ~kString) != 0);
  return is_value ? std::string(json) : json_string(text);
}

bool starts_bare_string(char first, Types allowed) {
  constexpr std::string_view kJsonStarts = " \t\n\r\f\v{[-0123456789tfnTFN";
  return allowed == kString ||
         ((allowed & kString) != 0 && kJsonStarts.find(first) == std::string_view::npos);
}

std::string bare_value_pattern(Types types) {
  std::string choices;
  if ((types & kBoolean) != 0) choices += "|[tT]rue|[fF]alse";
  if ((types & kNumber) != 0) choices += R"(|-?\d[\d.eE+-]*)";
  if ((types & kArray) != 0) choices += R"(|\[[\s\S]*\])";
  if ((types & kObject) != 0) choices += R"(|\{[\s\S]*\})";
  return fmt::format(R"(^\s*({})\s*$)", choices.erase(0, 1));
}

}  // namespace cleave::reply
