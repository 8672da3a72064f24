#pragma once

#include <string>
#include <string_view>

namespace cleave {

/// Puts U+FFFD in place of each ill-formed sequence, as Python's `errors="replace"` does.
std::string replace_invalid_utf8(std::string_view bytes);

}  // namespace cleave
