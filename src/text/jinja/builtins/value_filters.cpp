#include <algorithm>
#include <cmath>
#include <optional>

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

template <std::string (*Convert)(std::string_view)>
Value convert_text(const Value& value, Call& /*call*/) {
  return Convert(to_text(value));
}

/// Unlike Python's `title`, Jinja's starts words only after spaces, hyphens and opening brackets.
std::string to_jinja_title(std::string_view text) {
  const auto is_boundary = [](char32_t code) {
    return is_space(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  };
  const std::u32string codes = decode(text);
  std::string result;
  for (auto word = codes.begin(); word != codes.end();) {
    const auto end = is_boundary(*word) ? word + 1 : std::find_if(word, codes.end(), is_boundary);
    result += to_upper(encode({word, word + 1})) + to_lower(encode({word + 1, end}));
    word = end;
  }
  return result;
}

Value default_filter(const Value& value, Call& call) {
  const Value fallback = call.optional("default_value", "");
  const bool replaces_false = call.flag("boolean");
  return value.is(Kind::undefined) || (replaces_false && !value.is_true()) ? fallback : value;
}

Value replace_filter(const Value& value, Call& call) {
  const std::string old = to_text(call.required("old"));
  const std::string with = to_text(call.required("new"));
  const Value count = call.optional("count");
  return replace(to_text(value), old, with, count.is(Kind::none) ? -1 : count.as_index());
}

Value format_filter(const Value& value, Call& call) {
  if (call.has_positional())
    return format_with_percents(to_text(value), {call.take_positional(), Kind::tuple});
  return format_with_percents(to_text(value), call.take_all_named());
}

std::string indentation(const Value& width) {
  return width.is_string() ? width.as_string() : repeated(" ", width.as_index());
}

Value indent_filter(const Value& value, Call& call) {
  const std::string indent = indentation(call.optional("width", 4));
  const bool indents_first = call.flag("first");
  const bool indents_blank = call.flag("blank");
  const Items lines = split_lines(value.as_string() + '\n', /*keep_ends=*/false);
  std::string result = (indents_first ? indent : "") + lines.front().as_string();
  for (const Value& line : std::span(lines).subspan(1)) {
    result += '\n';
    if (indents_blank || line.is_true()) append_checked(result, indent);
    result += line.as_string();
  }
  return result;
}

/// transformers' `tojson`. It replaces Jinja's, which escapes HTML and sorts keys.
Value tojson_filter(const Value& value, Call& call) {
  JsonStyle style;
  style.ensure_ascii = call.flag("ensure_ascii");
  if (const Value indent = call.optional("indent"); !indent.is(Kind::none)) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = call.optional("separators"); !separators.is(Kind::none)) {
    const Items pair = iterate(separators);
    if (pair.size() != 2) throw Error("'separators' must be two strings");
    style.item_separator = pair[0].as_string();
    style.key_separator = pair[1].as_string();
  }
  style.sort_keys = call.flag("sort_keys");
  return to_json(value, style);
}

template <typename Number>
std::optional<Number> python_number(std::string_view text) {
  text = strip(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return parse_number<Number>(text);
}

std::optional<double> to_number(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.as_number();
  return value.is_string() ? python_number<double>(value.as_string()) : std::nullopt;
}

Value float_filter(const Value& value, Call& call) {
  const Value fallback = call.optional("default", 0.0);
  const std::optional<double> number = to_number(value);
  return number ? Value(*number) : fallback;
}

Value int_filter(const Value& value, Call& call) {
  const Value fallback = call.optional("default", 0);
  if (value.is_integral()) return value.as_integer();
  if (value.is_string()) {
    if (const auto exact = python_number<std::int64_t>(value.as_string())) return *exact;
  }
  const std::optional<double> number = to_number(value);
  return number && std::isfinite(*number) ? truncated(*number) : fallback;
}

Value round_filter(const Value& value, Call& call) {
  constexpr int kMaxPrecision = 20;
  const std::int64_t precision = call.optional("precision", 0).as_index();
  const Value method = call.optional("method", "common");
  if (precision < 0 || precision > kMaxPrecision) throw Error("'round' takes 0 to {} digits", kMaxPrecision);
  const double number = value.as_number();
  if (method == "common") {
    if (value.is_integral()) return value.as_integer();
    // Printing rounds the exact binary value, as Python does; scaling by ten would round twice.
    return python_number<double>(fmt::format("{:.{}f}", number, precision)).value_or(number);
  }
  if (method != "ceil" && method != "floor") throw Error("'round' takes the method common, ceil or floor");
  const double scale = std::pow(10.0, precision);
  return truncated(method == "ceil" ? std::ceil(number * scale) : std::floor(number * scale)).as_number() /
         scale;
}

Value abs_filter(const Value& value, Call& /*call*/) {
  if (!value.is_integral()) return std::abs(value.as_number());
  return std::max(value.as_integer(), -value.as_integer());
}

Value escape_filter(const Value& value, Call& /*call*/) { return to_markup(value); }

constexpr Builtin kValueFilters[] = {
    {"abs", abs_filter},
    {"capitalize", convert_text<to_capitalized>},
    {"d", default_filter},
    {"default", default_filter},
    {"e", escape_filter},
    {"escape", escape_filter},
    {"float", float_filter},
    {"format", format_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"lower", convert_text<to_lower>},
    {"replace", replace_filter},
    {"round", round_filter},
    {"safe", [](const Value& value, Call&) { return Value(to_text(value), Kind::markup); }},
    {"string", [](const Value& value, Call&) { return value.is_string() ? value : Value(to_text(value)); }},
    {"title", convert_text<to_jinja_title>},
    {"tojson", tojson_filter},
    {"trim",
     [](const Value& value, Call& call) { return Value(strip(to_text(value), call.optional("chars"))); }},
    {"upper", convert_text<to_upper>},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kValueFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

const Builtin& filter_named(std::string_view name) {
  const Builtin* filter = find_filter(name);
  if (filter == nullptr) throw Error("the filter '{:.80}' is not supported", name);
  return *filter;
}

}  // namespace cleave::jinja
