#pragma once

#include <cstddef>
#include <string>

#include "text/jinja/runtime.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {

/// Jinja's getattr, `subject.name`: a method first, then an item. So `schema.items` is the dict's method.
Value get_attribute(const Value& subject, const Value& name, Runtime& runtime);
/// Jinja's getitem, `subject[key]`: an item first, then an attribute or method.
Value get_item(const Value& subject, const Value& key, Runtime& runtime);
/// `subject[start:stop:step]`, with None for an omitted bound.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);
Items iterate(const Value& value);
std::size_t length(const Value& value);

}  // namespace cleave::jinja
