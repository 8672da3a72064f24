#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.hpp"

namespace cleave::jinja {

/// Python's `str` and `repr`. They throw for values that Python would print with a memory address.
std::string to_text(const Value& value);
std::string to_repr(const Value& value);

/// MarkupSafe's `escape`: escapes HTML's special characters, unless the value is Markup already.
Value to_markup(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

/// Python's `json.dumps`.
std::string to_json(const Value& value, const JsonStyle& style);

/// Python's `pattern % arguments` and `pattern.format(...)`.
std::string format_with_percents(std::string_view pattern, const Value& arguments);
std::string format_with_braces(std::string_view pattern, const Items& positional, const Dict& named);

}  // namespace cleave::jinja
