#include <cmath>
#include <cstdint>

#include <fmt/core.h>

#include "base/json.hpp"
#include "base/utf8.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace cleave::jinja {
namespace {

std::string scalar_text(const Value& value) {
  if (value.is(Kind::none)) return "null";
  if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
  if (!value.is_number()) value.refuse("a value that JSON can hold");
  if (std::isnan(value.as_number())) return "NaN";
  if (std::isinf(value.as_number())) return value.as_number() > 0 ? "Infinity" : "-Infinity";
  return to_repr(value);
}

std::string json_escape(std::uint32_t code) {
  if (code <= '~') return escape_json(std::string(1, static_cast<char>(code)));
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  const std::uint32_t offset = code - 0x10000;
  return json_escape(0xD800 + (offset >> 10)) + json_escape(0xDC00 + (offset & 0x3FF));
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, std::string& text) : style_(style), text_(text) {}

  void write(const Value& value, int level) {
    if (value.is_string()) {
      write_string(value.as_string());
    } else if (value.is(Kind::list) || value.is(Kind::tuple)) {
      write_members("[]", value.as_items(), level, [&](const Value& item) { write(item, level + 1); });
    } else if (value.is(Kind::dict)) {
      write_dict(value.as_dict(), level);
    } else {
      text_ += scalar_text(value);
    }
  }

 private:
  void write_string(std::string_view string) {
    text_ += '"';
    for (const char32_t code : decode(string)) {
      if (code < ' ' || code == '"' || code == '\\' ||
          (style_.ensure_ascii && code > '~' && code != kQuoteMarkCode)) {
        append_checked(text_, json_escape(code));
      } else {
        append_utf8(text_, code);
      }
    }
    text_ += '"';
  }

  void write_dict(const Dict& dict, int level) {
    Items keys = dict.keys();
    if (style_.sort_keys) keys = sorted_by(keys, keys, /*descending=*/false, KeyLess());
    write_members("{}", keys, level, [&](const Value& key) {
      write_string(key.is_string() ? key.as_string() : scalar_text(key));
      append_checked(text_, style_.key_separator);
      write(dict.get(key), level + 1);
    });
  }

  template <typename Writer>
  void write_members(std::string_view brackets, const Items& members, int level, const Writer& write_member) {
    text_ += brackets.front();
    for (const Value& member : members) {
      if (&member != members.data()) append_checked(text_, style_.item_separator);
      start_line(level + 1);
      write_member(member);
    }
    if (!members.empty()) start_line(level);
    text_ += brackets.back();
  }

  void start_line(int level) {
    if (!style_.indent) return;
    text_ += '\n';
    append_checked(text_, repeated(*style_.indent, level));
  }

  const JsonStyle& style_;
  std::string& text_;
};

}  // namespace

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string text;
  JsonWriter(style, text).write(value, 0);
  return text;
}

}  // namespace cleave::jinja
