#include "text/jinja/printing.hpp"

#include <cmath>
#include <cstdint>

#include "base/error.hpp"
#include "base/utf8.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  // fmt picks the same digits as Python, and switches to exponents at the same magnitudes.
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

class ReprWriter {
 public:
  explicit ReprWriter(std::string& text) : text_(text) {}

  void write(const Value& value) {
    switch (value.kind()) {
      case Kind::undefined:
      case Kind::none: return append(value.type_name());
      case Kind::boolean: return append(value.is_true() ? "True" : "False");
      case Kind::integer: return append(fmt::format("{}", value.as_integer()));
      case Kind::floating: return append(float_repr(value.as_number()));
      case Kind::string: return write_string("", value.as_string(), "");
      case Kind::markup: return write_string("Markup(", value.as_string(), ")");
      case Kind::list: return write_items("[", value.as_items(), "]");
      case Kind::tuple: return write_items("(", value.as_items(), value.as_items().size() == 1 ? ",)" : ")");
      case Kind::dict_keys:
      case Kind::dict_values:
      case Kind::dict_items: append(value.type_name()); return write_items("([", value.as_items(), "])");
      case Kind::dict: return write_dict(value.as_dict());
      case Kind::range:
      case Kind::generator: throw Error("cannot print a {}; pass it through `list` first", value.type_name());
      case Kind::object: throw Error("cannot print a {}", value.type_name());
    }
  }

 private:
  void append(std::string_view piece) { append_checked(text_, piece); }

  void write_string(std::string_view opening, std::string_view string, std::string_view closing) {
    const auto has = [&](char mark) { return string.find(mark) != std::string_view::npos; };
    const char32_t quote = has('\'') && !has('"') ? '"' : '\'';
    append(opening);
    append_utf8(text_, quote);
    for (const char32_t code : decode(string)) {
      if (code == quote || code == '\\') text_ += '\\';
      if (is_printable(code) || code == kQuoteMarkCode) {
        append_utf8(text_, code);
      } else {
        append(escape_sequence(code));
      }
    }
    append_utf8(text_, quote);
    append(closing);
  }

  void write_items(std::string_view opening, const Items& items, std::string_view closing) {
    append(opening);
    for (const Value& item : items) {
      if (&item != items.data()) append(", ");
      write(item);
    }
    append(closing);
  }

  void write_dict(const Dict& dict) {
    std::string_view separator;
    append("{");
    for (const auto& [key, value] : dict) {
      append(std::exchange(separator, ", "));
      write(key);
      append(": ");
      write(value);
    }
    append("}");
  }

  std::string& text_;
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.is_string()) return value.as_string();
  return value.is(Kind::undefined) ? std::string() : to_repr(value);
}

std::string to_repr(const Value& value) {
  std::string text;
  ReprWriter(text).write(value);
  return text;
}

Value to_markup(const Value& value) {
  if (value.is(Kind::markup)) return value;
  std::string text = replace(to_text(value), "&", "&amp;");
  text = replace(replace(text, "<", "&lt;"), ">", "&gt;");
  return {replace(replace(text, "'", "&#39;"), "\"", "&#34;"), Kind::markup};
}

}  // namespace cleave::jinja
