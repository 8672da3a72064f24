#include "text/reply/value_types.hpp"

#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/strings.hpp"

namespace cleave::reply {
namespace {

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
/// Other cases count only where the word cannot be a string.
std::string_view normalize_literal(std::string_view text, Types allowed) {
  using Spelling = std::pair<std::string_view, std::string_view>;
  for (const auto& [written, json] :
       {Spelling{"True", "true"}, {"False", "false"}, {"None", "null"}, {"null", "null"}}) {
    if (text.size() != written.size() || (allowed & type_of_json(json)) == 0) continue;
    const bool ignores_case = (allowed & kString) == 0;
    if (ignores_case ? lowered(std::string(text)) == lowered(std::string(written)) : text == written)
      return json;
  }
  return text;
}

}  // namespace

Types ArgumentTypes::of(std::string_view key) const {
  const auto entry = listed.find(key);
  const Types types = entry == listed.end() ? others : entry->second;
  return types == 0 ? kAnyType : types;
}

bool is_json(std::string_view text) {
  // The library skips a byte order mark, and stops at a NUL.
  return !text.starts_with("\uFEFF") && text.find('\0') == std::string_view::npos && Json::accept(text);
}

std::string json_or_string(std::string_view text) {
  return is_json(text) ? std::string(text) : json_string(text);
}

std::string read_bare_value(std::string_view text, Types allowed) {
  const std::string_view json =
      allowed == kAnyType ? trimmed(text) : normalize_literal(trimmed(text), allowed);
  const bool is_value =
      is_json(json) && ((allowed & kString) == 0 || (type_of_json(json) & allowed & ~kString) != 0);
  return is_value ? std::string(json) : json_string(text);
}

bool starts_bare_string(char first, Types allowed) {
  return allowed == kString ||
         ((allowed & kString) != 0 && bare_value_starts(allowed).find(first) == std::string::npos);
}

std::string bare_value_starts(Types types) {
  std::string starts = " \t\n\r\f\v";
  if ((types & kNull) != 0) starts += "nN";
  if ((types & kBoolean) != 0) starts += "tTfF";
  if ((types & kNumber) != 0) starts += "-0123456789";
  if ((types & kArray) != 0) starts += '[';
  if ((types & kObject) != 0) starts += '{';
  return starts;
}

std::string ambiguous_text_pattern(Types types) {
  constexpr std::string_view kOpenString = R"([\[{]([^"]|"([^"\\\n]|\\[^\n])*")*"([^"\\\n]|\\[^\n])*\\?)";
  if (types == kAnyType) return fmt::format("^{}$", kOpenString);
  std::string choices;
  if ((types & kBoolean) != 0) choices += "|[tT]rue|[fF]alse";
  if ((types & kNumber) != 0) choices += R"(|-?\d[\d.eE+-]*)";
  if ((types & kArray) != 0) choices += R"(|\[[\s\S]*\])";
  if ((types & kObject) != 0) choices += R"(|\{[\s\S]*\})";
  if ((types & (kArray | kObject)) != 0) choices.append("|").append(kOpenString);
  return fmt::format(R"(^\s*({})\s*$)", choices.erase(0, 1));
}

}  // namespace cleave::reply
