#include "text/chat/deepseek/request_field.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/error.hpp"
#include "text/jinja/printing.hpp"

namespace cleave::chat::deepseek {

using jinja::Kind;

RequestField RequestField::operator[](std::string_view name) const {
  if (!value_.is(Kind::dict)) refuse("an object");
  return {value_.as_dict().get(name, jinja::Value::none()), fmt::format("{}.{}", path_, name)};
}

std::vector<RequestField> RequestField::items() const {
  if (is_absent()) return {};
  if (!value_.is(Kind::list)) refuse("a list");
  std::vector<RequestField> items;
  for (const jinja::Value& item : value_.as_items()) {
    items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
  }
  return items;
}

std::string RequestField::string() const {
  if (!value_.is_string()) refuse("a string");
  return value_.as_string();
}

std::size_t RequestField::choice(std::span<const std::string_view> choices) const {
  const auto found = value_.is_string() ? std::ranges::find(choices, value_.as_string()) : choices.end();
  if (found == choices.end()) refuse(fmt::format("one of {}", fmt::join(choices, ", ")));
  return found - choices.begin();
}

std::optional<bool> RequestField::boolean() const {
  if (is_absent()) return std::nullopt;
  if (!value_.is(Kind::boolean)) refuse("true or false");
  return value_.is_true();
}

std::string RequestField::json() const { return jinja::to_json(value_, {}); }

void RequestField::refuse(std::string_view wanted) const {
  throw Error("'{}' must be {}, but is {:.60}", path_, wanted,
              jinja::to_json(value_, {.ensure_ascii = true}));
}

}  // namespace cleave::chat::deepseek
