#pragma once

#include <string>

#include "text/jinja/syntax.hpp"

namespace cleave::jinja {

/// Throws an Error that begins with the line at fault. Any number of threads may render one body.
std::string render(const Body& body, const Dict& variables);

}  // namespace cleave::jinja
