#include <charconv>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

namespace cleave::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// Handles `[+][0][width][.precision](d|x|e|f)`, where printf, Python and fmt all agree.
std::string format_number(const Value& value, std::string_view spec) {
  std::string_view rest = spec.substr(spec.starts_with('+') ? 1 : 0);
  const std::string_view width = take_prefix(rest, rest.find_first_not_of(kDigits));
  const std::string_view precision =
      take_prefix(rest, rest.starts_with('.') ? rest.find_first_not_of(kDigits, 1) : 0);
  if (width.size() <= 3 && !width.starts_with("00") && precision.size() <= 3 && precision != ".") {
    const std::string field = fmt::format("{{:{}}}", spec);
    if (rest == "e" || rest == "f") return fmt::format(fmt::runtime(field), value.as_number());
    if ((rest == "d" || rest == "x") && precision.empty())
      return fmt::format(fmt::runtime(field), value.as_integer());
  }
  throw Error("the format '{:.20}' is not supported", spec);
}

std::string format_percent_field(const Value& value, std::string_view spec) {
  if (spec == "s") return to_text(value);
  if (spec == "r") return to_repr(value);
  return format_number(spec.ends_with('d') && value.is(Kind::floating) ? truncated(value.as_number()) : value,
                       spec);
}

/// `suffix` is what follows the field's name: nothing, a conversion or a colon and a format.
std::string format_brace_field(const Value& value, std::string_view suffix) {
  if (suffix.empty() || suffix == "!s") return to_text(value);
  if (suffix == "!r") return to_repr(value);
  return format_number(value, suffix.substr(suffix.starts_with(':') ? 1 : 0));
}

const Value& argument_at(const Items& arguments, std::size_t index) {
  if (index >= arguments.size()) throw Error("a format string has too few arguments");
  return arguments[index];
}

const Value& argument_named(const Dict& arguments, std::string_view name) {
  const Value* value = arguments.find(name);
  if (value == nullptr) throw Error("a format string has no argument '{:.40}'", name);
  return *value;
}

}  // namespace

std::string format_with_percents(std::string_view pattern, const Value& arguments) {
  const Items positional = arguments.is(Kind::tuple) ? arguments.as_items() : Items(1, arguments);
  std::size_t used = 0;
  std::string result(take_prefix(pattern, pattern.find('%')));
  while (!pattern.empty()) {
    pattern.remove_prefix(1);
    const std::string_view key = take_prefix(pattern, pattern.starts_with('(') ? pattern.find(')') + 1 : 0);
    const std::string_view spec = take_prefix(pattern, pattern.find_first_not_of("+-#.0123456789") + 1);
    if (spec == "%") {
      result += '%';
    } else {
      const Value& value = key.empty() ? argument_at(positional, used++)
                                       : argument_named(arguments.as_dict(), key.substr(1, key.size() - 2));
      append_checked(result, format_percent_field(value, spec));
    }
    result += take_prefix(pattern, pattern.find('%'));
  }
  // Python treats anything subscriptable as a mapping, and does not require a mapping to be used.
  const bool may_be_unused =
      arguments.is(Kind::dict) || arguments.is(Kind::list) || arguments.is(Kind::undefined);
  if (used < positional.size() && !may_be_unused) throw Error("a format string has too many arguments");
  return result;
}

std::string format_with_braces(std::string_view pattern, const Items& positional, const Dict& named) {
  std::size_t used = 0;
  std::string result(take_prefix(pattern, pattern.find_first_of("{}")));
  while (!pattern.empty()) {
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      result += take_prefix(pattern, 2).front();
    } else {
      const std::size_t end = pattern.find('}');
      if (end == 0 || end == kNotFound) throw Error("a format string has an unmatched brace");
      std::string_view field = take_prefix(pattern, end + 1).substr(1, end - 1);
      const std::string_view name = take_prefix(field, field.find_first_of("!:"));
      std::size_t index = name.empty() ? used++ : kNotFound;
      std::from_chars(name.begin(), name.end(), index);
      const bool is_named = name.find_first_not_of(kDigits) != kNotFound;
      const Value& value = is_named ? argument_named(named, name) : argument_at(positional, index);
      append_checked(result, format_brace_field(value, field));
    }
    result += take_prefix(pattern, pattern.find_first_of("{}"));
  }
  return result;
}

}  // namespace cleave::jinja
