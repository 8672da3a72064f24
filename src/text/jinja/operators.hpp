#pragma once

#include <string_view>

#include "text/jinja/runtime.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

/// The operator written as `symbol`, which must exist: "+", "<=", "not in" and so on.
BinaryOperator binary_operator(std::string_view symbol);

Value add(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value negate(const Value& number);
bool contains(const Value& container, const Value& item);

/// The integer part of a number.
Value truncated(double number);

/// Python's `<`, for sorting, `min` and `max`. A key read from a namespace can be arbitrarily larger than its
/// item, so every comparison checks the time limit.
struct KeyLess {
  Runtime* runtime = nullptr;  // may be null if all keys lie within one value, whose size is bounded

  bool operator()(const Value& left, const Value& right) const;
};

/// A stable sort of `items`, each by the key at its position.
Items sorted_by(const Items& items, const Items& keys, bool descending, KeyLess is_less);

}  // namespace cleave::jinja
