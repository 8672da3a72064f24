#include "text/jinja/printing.hpp"

#include <cmath>
#include <cstdint>

#include "base/error.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  // fmt picks the same digits as Python, and turns to exponents at the same sizes.
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string escape_sequence(std::uint32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string string_repr(std::string_view text) {
  const auto has = [&](char mark) { return text.find(mark) != std::string_view::npos; };
  const char32_t quote = has('\'') && !has('"') ? '"' : '\'';
  std::string result;
  append_character(result, quote);
  for (const char32_t code : decode(text)) {
    if (code == quote || code == '\\') result += '\\';
    if (is_printable(code)) {
      append_character(result, code);
    } else {
      result += escape_sequence(code);
    }
  }
  append_character(result, quote);
  return result;
}

std::string items_repr(const Value& sequence) {
  std::string result;
  for (const Value& item : sequence.as_items()) {
    if (!result.empty()) result += ", ";
    result += to_repr(item);
  }
  return result;
}

std::string entries_repr(const Dict& dict) {
  std::string result;
  for (const auto& [key, value] : dict) {
    if (!result.empty()) result += ", ";
    result += fmt::format("{}: {}", to_repr(key), to_repr(value));
  }
  return result;
}

}  // namespace

std::string to_text(const Value& value) {
  if (value.is_string()) return value.as_string();
  return value.is(Kind::undefined) ? std::string() : to_repr(value);
}

std::string to_repr(const Value& value) {
  switch (value.kind()) {
    case Kind::undefined:
    case Kind::none: return std::string(value.type_name());
    case Kind::boolean: return value.is_true() ? "True" : "False";
    case Kind::integer: return fmt::format("{}", value.as_integer());
    case Kind::floating: return float_repr(value.as_number());
    case Kind::string: return string_repr(value.as_string());
    case Kind::markup: return fmt::format("Markup({})", string_repr(value.as_string()));
    case Kind::list: return fmt::format("[{}]", items_repr(value));
    case Kind::tuple:
      return fmt::format("({}{})", items_repr(value), value.as_items().size() == 1 ? "," : "");
    case Kind::dict_keys:
    case Kind::dict_values:
    case Kind::dict_items: return fmt::format("{}([{}])", value.type_name(), items_repr(value));
    case Kind::dict: return fmt::format("{{{}}}", entries_repr(value.as_dict()));
    case Kind::range:
    case Kind::generator: throw Error("cannot print a {}; pass it through `list` first", value.type_name());
    case Kind::object: break;
  }
  throw Error("cannot print a {}", value.type_name());
}

Value to_markup(const Value& value) {
  if (value.is(Kind::markup)) return value;
  std::string text = replace(to_text(value), "&", "&amp;");
  text = replace(replace(text, "<", "&lt;"), ">", "&gt;");
  return {replace(replace(text, "'", "&#39;"), "\"", "&#34;"), Kind::markup};
}

}  // namespace cleave::jinja
