#include "text/chat/request_part.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/error.hpp"
#include "text/jinja/printing.hpp"

namespace cleave::chat {

using jinja::Kind;

RequestPart RequestPart::operator[](std::string_view name) const {
  if (!value_.is(Kind::dict)) refuse("an object");
  return {value_.as_dict().get(name, jinja::Value::none()), fmt::format("{}.{}", path_, name)};
}

std::vector<RequestPart> RequestPart::items() const {
  if (is_absent()) return {};
  if (!value_.is(Kind::list)) refuse("a list");
  std::vector<RequestPart> items;
  for (const jinja::Value& item : value_.as_items()) {
    items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
  }
  return items;
}

std::string RequestPart::string() const {
  if (!value_.is_string()) refuse("a string");
  return value_.as_string();
}

std::size_t RequestPart::choice(std::span<const std::string_view> choices) const {
  const auto found = value_.is_string() ? std::ranges::find(choices, value_.as_string()) : choices.end();
  if (found == choices.end()) refuse(fmt::format("one of {}", fmt::join(choices, ", ")));
  return found - choices.begin();
}

std::optional<bool> RequestPart::boolean() const {
  if (is_absent()) return std::nullopt;
  if (!value_.is(Kind::boolean)) refuse("true or false");
  return value_.is_true();
}

std::string RequestPart::json() const { return jinja::to_json(value_, {}); }

void RequestPart::refuse(std::string_view wanted) const {
  throw Error("'{}' must be {}, but is {:.60}", path_, wanted,
              jinja::to_json(value_, {.ensure_ascii = true}));
}

}  // namespace cleave::chat
