#pragma once

#include <cstddef>
#include <string>

#include "text/jinja/runtime.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {

/// `subject.name`: a method if there is one, or else an item. So `schema.items` is never the entry "items".
Value get_attribute(const Value& subject, const Value& name, Runtime& runtime);
/// `subject[key]`: an item if there is one, or else a method.
Value get_item(const Value& subject, const Value& key, Runtime& runtime);
/// A bound that was left out is None.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);
Items iterate(const Value& value);
std::size_t length(const Value& value);

}  // namespace cleave::jinja
