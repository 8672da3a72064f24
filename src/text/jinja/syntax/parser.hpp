#pragma once

#include <string_view>

#include "text/jinja/syntax/ast.hpp"

namespace cleave::jinja {

/// Parses a template into its AST. Throws an Error that begins with the line number.
Body parse(std::string_view source);

}  // namespace cleave::jinja
