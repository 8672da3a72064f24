#pragma once

#include <string_view>

#include "text/grammar/dfa.hpp"

namespace cleave::grammar {

/// A DFA of the texts that contain a match. As in JSON Schema, the pattern is not implicitly anchored.
Dfa compile_regex(std::string_view source, Budget& budget);

}  // namespace cleave::grammar
