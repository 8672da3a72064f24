#include "text/jinja/access.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/error.hpp"
#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

/// transformers renders in Jinja's ImmutableSandboxedEnvironment, which forbids these.
bool is_mutating_method(const Value& subject, std::string_view name) {
  constexpr std::string_view kListMutators[] = {"append", "clear",  "extend",  "insert",
                                                "pop",    "remove", "reverse", "sort"};
  constexpr std::string_view kDictMutators[] = {"clear", "pop", "popitem", "setdefault", "update"};
  return (subject.is(Kind::list) && std::ranges::count(kListMutators, name) > 0) ||
         (subject.is(Kind::dict) && std::ranges::count(kDictMutators, name) > 0);
}

std::optional<Value> find_attribute(const Value& subject, const std::string& name, Runtime& runtime) {
  if (subject.is(Kind::object)) return subject.as_object().attribute(name);
  if (const Builtin* method = find_method(subject, name))
    return Value(runtime.make<BoundBuiltin>(*method, subject));
  if (!is_mutating_method(subject, name)) return std::nullopt;
  return Value::undefined(
      fmt::format("'{}' is not allowed, as it would change a {}", name, subject.type_name()));
}

std::optional<std::size_t> position_of(const Value& key, std::int64_t size) {
  const std::int64_t index = key.as_index();
  if (index < -size || index >= size) return std::nullopt;
  return index < 0 ? index + size : index;
}

std::optional<Value> find_item(const Value& subject, const Value& key) {
  if (subject.is(Kind::dict) && Dict::is_valid_key(key)) {
    if (const Value* value = subject.as_dict().find(key)) return *value;
  } else if (subject.is_indexed() && key.is_integral()) {
    if (const auto at = position_of(key, std::ssize(subject.as_items()))) return subject.as_items()[*at];
  } else if (subject.is_string() && key.is_integral()) {
    const std::u32string codes = decode(subject.as_string());
    if (const auto at = position_of(key, std::ssize(codes))) return encode(codes.substr(*at, 1));
  }
  return std::nullopt;
}

Value missing(const Value& subject, const Value& key) {
  if (key.is_string())
    return Value::undefined(fmt::format("{} has no '{:.80}'", subject.type_name(), key.as_string()));
  return Value::undefined(fmt::format("{} has no such item", subject.type_name()));
}

template <typename Sequence>
Sequence slice_of(const Sequence& sequence, const Value& start, const Value& stop, std::int64_t step) {
  const std::int64_t size = std::ssize(sequence);
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is(Kind::none)) return fallback;
    const std::int64_t index = bound.as_index();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const std::int64_t end = resolve(stop, step > 0 ? highest : lowest);
  Sequence slice;
  for (std::int64_t at = resolve(start, step > 0 ? lowest : highest); step > 0 ? at < end : at > end;
       at += step) {
    slice.push_back(sequence[at]);
  }
  return slice;
}

}  // namespace

Value get_attribute(const Value& subject, const Value& name, Runtime& runtime) {
  subject.require_defined();
  std::optional<Value> found = find_attribute(subject, name.as_string(), runtime);
  if (!found) found = find_item(subject, name);
  return found ? *std::move(found) : missing(subject, name);
}

Value get_item(const Value& subject, const Value& key, Runtime& runtime) {
  subject.require_defined();
  std::optional<Value> found = find_item(subject, key);
  if (!found && key.is_string()) found = find_attribute(subject, key.as_string(), runtime);
  return found ? *std::move(found) : missing(subject, key);
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  const std::int64_t stride = step.is(Kind::none) ? 1 : step.as_index();
  if (stride == 0) throw Error("the step of a slice cannot be zero");
  if (subject.is_string())
    return {encode(slice_of(decode(subject.as_string()), start, stop, stride)), subject.kind()};
  if (!subject.is_indexed()) subject.refuse("a string or a list to slice");
  return {slice_of(subject.as_items(), start, stop, stride), subject.kind()};
}

bool is_iterable(const Value& value) {
  return value.is_string() || value.has_items() || value.is(Kind::dict) || value.is(Kind::undefined);
}

Items iterate(const Value& value) {
  if (!is_iterable(value)) value.refuse("something to iterate over");
  if (value.is(Kind::generator)) return value.consume(kMaxItems);
  if (value.has_items()) return value.as_items();
  if (value.is(Kind::dict)) return value.as_dict().keys();
  Items characters;
  if (value.is_string()) {
    check_item_count(length(value));
    for (const char32_t code : decode(value.as_string())) characters.emplace_back(encode({&code, 1}));
  }
  return characters;
}

std::size_t length(const Value& value) {
  if (!is_iterable(value) || value.is(Kind::generator)) value.refuse("something with a length");
  if (value.is_string()) return count_characters(value.as_string());
  if (value.has_items()) return value.as_items().size();
  return value.is(Kind::dict) ? value.as_dict().size() : 0;
}

}  // namespace cleave::jinja
