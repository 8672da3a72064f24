#pragma once

#include <string_view>

#include "text/jinja/object.hpp"

/// Jinja's filters, tests and functions, and Python's methods. `find_*` returns null for an unknown name.
namespace cleave::jinja {

const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& subject, std::string_view name);
const Builtin* find_function(std::string_view name);

/// These throw an Error for an unknown name.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

}  // namespace cleave::jinja
