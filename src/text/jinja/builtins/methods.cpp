#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

template <auto Function>
Value string_method(const Value& self, Call& /*call*/) {
  return Function(self.as_string());
}

template <bool (*Holds)(char32_t)>
bool consists_of(std::string_view text) {
  return !text.empty() && std::ranges::all_of(decode(text), Holds);
}

template <std::string_view (*Strip)(std::string_view, const Value&)>
Value strip_method(const Value& self, Call& call) {
  return Strip(self.as_string(), call.optional("chars"));
}

Value split_method(const Value& self, Call& call) {
  const Value separator = call.optional("sep");
  return split(self.as_string(), separator, call.optional("maxsplit", -1).as_index());
}

Value rsplit_method(const Value& self, Call& call) {
  Value separator = call.optional("sep");
  if (separator.is_string()) separator = reversed(separator.as_string());
  Items pieces = split(reversed(self.as_string()), separator, call.optional("maxsplit", -1).as_index());
  std::ranges::reverse(pieces);
  for (Value& piece : pieces) piece = reversed(piece.as_string());
  return pieces;
}

Value splitlines_method(const Value& self, Call& call) {
  return split_lines(self.as_string(), call.flag("keepends"));
}

template <bool FromEnd>
std::size_t locate(std::string_view text, std::string_view needle) {
  return FromEnd ? find_last_text(text, needle) : find_text(text, needle);
}

template <bool FromEnd>
Value partition_method(const Value& self, Call& call) {
  const std::string_view text = self.as_string();
  const Value separator = call.required("sep");
  if (separator.as_string().empty()) throw Error("cannot split at an empty separator");
  const std::size_t at = locate<FromEnd>(text, separator.as_string());
  if (at == kNotFound) return {FromEnd ? Items{"", "", self} : Items{self, "", ""}, Kind::tuple};
  return {Items{text.substr(0, at), separator, text.substr(at + separator.as_string().size())}, Kind::tuple};
}

/// The substring that a method's optional `start` and `end` arguments select.
struct Window {
  Window(const Value& self, Call& call) : text(self) {
    const Value start = call.optional("start");
    const Value end = call.optional("end");
    if (start.is(Kind::none) && end.is(Kind::none)) return;
    text = get_slice(self, start, end, 1);
    offset = start.is(Kind::none) ? 0 : length(get_slice(self, 0, start, 1));
  }

  Value text;
  std::size_t offset = 0;
};

template <bool FromEnd>
Value string_find_method(const Value& self, Call& call) {
  const Value needle = call.required("sub");
  const Window window(self, call);
  const std::string_view text = window.text.as_string();
  const std::size_t at = locate<FromEnd>(text, needle.as_string());
  return at == kNotFound ? Value(-1) : Value(window.offset + count_characters(text.substr(0, at)));
}

template <bool FromEnd>
Value string_index_method(const Value& self, Call& call) {
  Value index = string_find_method<FromEnd>(self, call);
  if (index == -1) throw Error("'index' did not find the substring");
  return index;
}

Value string_count_method(const Value& self, Call& call) {
  const Value needle = call.required("sub");
  const Value text = Window(self, call).text;
  if (needle.as_string().empty()) return length(text) + 1;
  const std::size_t removed =
      text.as_string().size() - replace(text.as_string(), needle.as_string(), "").size();
  return removed / needle.as_string().size();
}

template <bool AtEnd>
bool has_affix(std::string_view text, const Value& affix) {
  return AtEnd ? text.ends_with(affix.as_string()) : text.starts_with(affix.as_string());
}

template <bool AtEnd>
Value has_affix_method(const Value& self, Call& call) {
  const Value affixes = call.required("affix");
  const Value text = Window(self, call).text;
  const auto matches = [&](const Value& affix) { return has_affix<AtEnd>(text.as_string(), affix); };
  return affixes.is(Kind::tuple) ? std::ranges::any_of(affixes.as_items(), matches) : matches(affixes);
}

template <bool AtEnd>
Value remove_affix_method(const Value& self, Call& call) {
  const std::string_view text = self.as_string();
  const Value affix = call.required("affix");
  const std::size_t size = has_affix<AtEnd>(text, affix) ? affix.as_string().size() : 0;
  return text.substr(AtEnd ? 0 : size, text.size() - size);
}

Value replace_method(const Value& self, Call& call) {
  const Value old = call.required("old");
  const Value with = call.required("new");
  return replace(self.as_string(), old.as_string(), with.as_string(), call.optional("count", -1).as_index());
}

Value join_method(const Value& self, Call& call) {
  const Items items = iterate(call.required("iterable"));
  std::string result;
  for (const Value& item : items) {
    if (&item != items.data()) result += self.as_string();
    append_checked(result, item.as_string());
  }
  return result;
}

Value format_method(const Value& self, Call& call) {
  return format_with_braces(self.as_string(), call.take_positional(), call.take_all_named());
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", string_method<to_capitalized>},
    {"count", string_count_method},
    {"endswith", has_affix_method<true>},
    {"find", string_find_method<false>},
    {"format", format_method},
    {"index", string_index_method<false>},
    {"isalnum", string_method<consists_of<is_alphanumeric>>},
    {"isalpha", string_method<consists_of<is_letter>>},
    {"isdigit", string_method<consists_of<is_digit>>},
    {"islower", string_method<is_lower_case>},
    {"isspace", string_method<consists_of<is_space>>},
    {"isupper", string_method<is_upper_case>},
    {"join", join_method},
    {"lower", string_method<to_lower>},
    {"lstrip", strip_method<strip_left>},
    {"partition", partition_method<false>},
    {"removeprefix", remove_affix_method<false>},
    {"removesuffix", remove_affix_method<true>},
    {"replace", replace_method},
    {"rfind", string_find_method<true>},
    {"rindex", string_index_method<true>},
    {"rpartition", partition_method<true>},
    {"rsplit", rsplit_method},
    {"rstrip", strip_method<strip_right>},
    {"split", split_method},
    {"splitlines", splitlines_method},
    {"startswith", has_affix_method<false>},
    {"strip", strip_method<strip>},
    {"title", string_method<to_title>},
    {"upper", string_method<to_upper>},
};

Value copy_method(const Value& self, Call& /*call*/) { return self; }

Value list_count_method(const Value& self, Call& call) {
  return std::ranges::count(self.as_items(), call.required("value"));
}

Value list_index_method(const Value& self, Call& call) {
  const Items& items = self.as_items();
  const auto found = std::ranges::find(items, call.required("value"));
  if (found == items.end()) throw Error("'index' did not find the item");
  return found - items.begin();
}

constexpr Builtin kListMethods[] = {
    {"copy", copy_method},
    {"count", list_count_method},
    {"index", list_index_method},
};

Value get_method(const Value& self, Call& call) {
  const Value key = call.required("key");
  return self.as_dict().get(key, call.optional("default"));
}

constexpr Builtin kDictMethods[] = {
    {"copy", copy_method},
    {"get", get_method},
    {"items", [](const Value& self, Call&) { return Value(self.as_dict().pairs(), Kind::dict_items); }},
    {"keys", [](const Value& self, Call&) { return Value(self.as_dict().keys(), Kind::dict_keys); }},
    {"values", [](const Value& self, Call&) { return Value(self.as_dict().values(), Kind::dict_values); }},
};

}  // namespace

const Builtin* find_method(const Value& subject, std::string_view name) {
  if (subject.is_string()) return find_builtin(kStringMethods, name);
  if (subject.is_indexed()) return find_builtin(kListMethods, name);
  return subject.is(Kind::dict) ? find_builtin(kDictMethods, name) : nullptr;
}

}  // namespace cleave::jinja
