#pragma once

#include <string_view>

#include "text/jinja/syntax.hpp"

namespace cleave::jinja {

/// Throws an Error that begins with the line at fault.
Body parse(std::string_view source);

}  // namespace cleave::jinja
