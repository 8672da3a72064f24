#pragma once

#include <string>
#include <string_view>

namespace cleave::jinja {

/// Removes an escape of Python's from the front of `text`, which follows its backslash and must not be empty.
/// Returns what the escape stands for.
std::string take_escape(std::string_view& text);

}  // namespace cleave::jinja
