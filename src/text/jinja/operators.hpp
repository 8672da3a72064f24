#pragma once

#include <string_view>

#include "text/jinja/value.hpp"

namespace cleave::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

/// The operator written as `symbol`, which must exist: "+", "<=", "not in" and so on.
BinaryOperator binary_operator(std::string_view symbol);

Value add(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value negate(const Value& number);
bool is_less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);

/// The integer part of a number.
Value truncated(double number);

/// A stable sort of `items`, each by the key at its position.
Items sorted_by(const Items& items, const Items& keys, bool descending);

}  // namespace cleave::jinja
