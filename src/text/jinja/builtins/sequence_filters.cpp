#include <algorithm>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

Value path_step(const Value& part) {
  const auto index = parse_number<std::size_t>(part.as_string());
  return index ? Value(*index) : part;
}

/// Looks up a filter's `attribute`, such as "function.name", in each item. None selects the item itself.
Items pluck(Items items, const Value& path, Runtime& runtime, const Value& fallback = Value::none()) {
  if (path.is(Kind::none)) return items;
  for (const Value& part : path.is_string() ? split(path.as_string(), ".") : Items(1, path)) {
    const Value key = part.is_string() ? path_step(part) : part;
    for (Value& item : items) {
      item = get_item(item, key, runtime);
      if (item.is(Kind::undefined) && !fallback.is(Kind::none)) item = fallback;
      runtime.account_for(item);
    }
  }
  return items;
}

Items comparison_keys(const Items& items, const Value& path, bool is_case_sensitive, Runtime& runtime) {
  Items keys = pluck(items, path, runtime);
  for (Value& key : keys) {
    if (!is_case_sensitive && key.is_string()) key = to_lower(key.as_string());
    runtime.account_for(key);
  }
  return keys;
}

/// Takes the arguments `case_sensitive` and `attribute`.
Items comparison_keys(const Items& items, Call& call) {
  const bool is_case_sensitive = call.flag("case_sensitive");
  return comparison_keys(items, call.optional("attribute"), is_case_sensitive, call.runtime());
}

/// `map` and `select` treat any falsy value, None included, as an empty sequence.
Items iterate_leniently(const Value& value) { return value.is_true() ? iterate(value) : Items(); }

Value empty_sequence() { return Value::undefined("the sequence is empty"); }

Value first_filter(const Value& value, Call& /*call*/) {
  if (value.is_string() && value.is_true()) return get_slice(value, 0, 1, 1);
  const Items items = value.is(Kind::generator) ? value.consume(1) : iterate(value);
  return items.empty() ? empty_sequence() : items.front();
}

Value last_filter(const Value& value, Call& /*call*/) {
  if (length(value) == 0) return empty_sequence();
  return value.is_string() ? get_slice(value, -1, Value::none(), 1) : iterate(value).back();
}

Value length_filter(const Value& value, Call& /*call*/) { return length(value); }

Value items_filter(const Value& value, Call& /*call*/) {
  return {value.is(Kind::undefined) ? Items() : value.as_dict().pairs(), Kind::generator};
}

Value reverse_filter(const Value& value, Call& /*call*/) {
  if (value.is_string()) return reversed(value.as_string());
  Items items = iterate(value);
  std::ranges::reverse(items);
  return {std::move(items), value.is(Kind::generator) ? Kind::list : Kind::generator};
}

Value join_filter(const Value& value, Call& call) {
  const std::string separator = to_text(call.optional("d", ""));
  const Items items = pluck(iterate(value), call.optional("attribute"), call.runtime());
  std::string result;
  for (const Value& item : items) {
    if (&item != items.data()) result += separator;
    append_checked(result, to_text(item));
  }
  return result;
}

Value sum_filter(const Value& value, Call& call) {
  const Items items = pluck(iterate(value), call.optional("attribute"), call.runtime());
  Value total = call.optional("start", 0);
  for (const Value& item : items) {
    total = add(total, item);
    call.runtime().account_for(total);
  }
  return total;
}

Value map_filter(const Value& value, Call& call) {
  Items items = iterate_leniently(value);
  if (!call.has_positional()) {
    const Value path = call.required("attribute");
    return {pluck(std::move(items), path, call.runtime(), call.optional("default")), Kind::generator};
  }
  const Value name = call.required("filter");
  const Call arguments = call.take_rest();
  // `map("map", "map", ...)` recurses once for each argument, so it counts against the depth limit.
  const Runtime::Frame frame(call.runtime(), call.runtime().line());
  for (Value& item : items) item = filter_named(name.as_string())(item, arguments);
  return {std::move(items), Kind::generator};
}

template <bool Wanted, bool ByAttribute>
Value select_filter(const Value& value, Call& call) {
  const Items items = iterate_leniently(value);
  const Items subjects =
      pluck(items, ByAttribute ? call.required("attribute") : Value::none(), call.runtime());
  const Value test = call.has_positional() ? call.required("test") : Value::none();
  const Call arguments = call.take_rest();
  Items selected;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Value verdict =
        test.is(Kind::none) ? subjects[i] : test_named(test.as_string())(subjects[i], arguments);
    if (verdict.is_true() == Wanted) selected.push_back(items[i]);
  }
  return {std::move(selected), Kind::generator};
}

Value sort_filter(const Value& value, Call& call) {
  const bool descending = call.flag("reverse");
  const bool is_case_sensitive = call.flag("case_sensitive");
  const Value paths = call.optional("attribute");
  const Items items = iterate(value);
  Items keys(items.size(), Items());
  for (const Value& path : paths.is_string() ? split(paths.as_string(), ",") : Items(1, paths)) {
    const Items column = comparison_keys(items, path, is_case_sensitive, call.runtime());
    for (std::size_t i = 0; i < items.size(); ++i) {
      keys[i] = add(keys[i], Items(1, column[i]));
      call.runtime().account_for(keys[i]);
    }
  }
  return sorted_by(items, keys, descending, {&call.runtime()});
}

Value dictsort_filter(const Value& value, Call& call) {
  const bool is_case_sensitive = call.flag("case_sensitive");
  const Value by = call.optional("by", "key");
  if (by != "key" && by != "value") throw Error("'dictsort' sorts by 'key' or by 'value'");
  const Items pairs = value.as_dict().pairs();
  const Items keys = comparison_keys(pairs, by == "key" ? 0 : 1, is_case_sensitive, call.runtime());
  return sorted_by(pairs, keys, call.flag("reverse"), {&call.runtime()});
}

Value unique_filter(const Value& value, Call& call) {
  const Items items = iterate(value);
  const Items keys = comparison_keys(items, call);
  Dict first_seen;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (first_seen.find(keys[i]) == nullptr) first_seen.set(keys[i], items[i]);
    call.runtime().account_for(keys[i]);
  }
  return {first_seen.values(), Kind::generator};
}

template <bool Largest>
Value extreme_filter(const Value& value, Call& call) {
  const Items items = iterate(value);
  const Items keys = comparison_keys(items, call);
  if (items.empty()) return empty_sequence();
  const KeyLess is_less{&call.runtime()};
  const auto best =
      Largest ? std::ranges::max_element(keys, is_less) : std::ranges::min_element(keys, is_less);
  return items[best - keys.begin()];
}

constexpr Builtin kSequenceFilters[] = {
    {"count", length_filter},
    {"dictsort", dictsort_filter},
    {"first", first_filter},
    {"items", items_filter},
    {"join", join_filter},
    {"last", last_filter},
    {"length", length_filter},
    {"list", [](const Value& value, Call&) { return Value(iterate(value)); }},
    {"map", map_filter},
    {"max", extreme_filter<true>},
    {"min", extreme_filter<false>},
    {"reject", select_filter<false, false>},
    {"rejectattr", select_filter<false, true>},
    {"reverse", reverse_filter},
    {"select", select_filter<true, false>},
    {"selectattr", select_filter<true, true>},
    {"sort", sort_filter},
    {"sum", sum_filter},
    {"unique", unique_filter},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace cleave::jinja
