#pragma once

#include <string>

#include "text/jinja/syntax/ast.hpp"

namespace cleave::jinja {

/// Renders a parsed template, from any number of threads. Throws an Error that begins with the line number.
std::string render(const Body& body, const Dict& variables);

}  // namespace cleave::jinja
