#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cleave::grammar {

/// The regex for a JSON Schema `format`, if supported. It matches only valid strings, but omits rare forms.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace cleave::grammar
