#include "cli/compat/afd_section.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/strings.hpp"

namespace cleave::compat {
namespace {

/// The value as trimmed lower-case text, so that `1` and `" 1 "` compare equal.
std::string normalized(const Json& value) {
  return lowered(value.is_string() ? std::string(trimmed(value.get<std::string>())) : value.dump());
}

}  // namespace

AfdSection::AfdSection(Json values, std::string path) : values_(std::move(values)), path_(std::move(path)) {
  if (!values_.is_object()) throw Error("{} is {:.100}, but it must be an object", path_, values_.dump());
}

void AfdSection::allow_alias(const std::string& key, const std::string& alias) {
  if (!values_.contains(alias)) return;
  if (values_.contains(key)) throw Error("{} has both {} and its alias {}; keep one", path_, key, alias);
  values_[key] = std::move(values_[alias]);
  values_.erase(alias);
}

std::optional<bool> AfdSection::boolean(const std::string& key) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  const std::string word = normalized(value);
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  throw error(key, value, "true or false");
}

std::optional<int> AfdSection::integer(const std::string& key, int min, int max) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  const std::string digits = normalized(value);
  const auto number = parse_number<int>(digits.substr(digits.starts_with('+') ? 1 : 0));
  if (number && *number >= min && *number <= max) return number;
  throw error(key, value,
              min == max ? std::to_string(min) : fmt::format("a whole number from {} to {}", min, max));
}

std::optional<std::string> AfdSection::text(const std::string& key) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_string() || normalized(value).empty()) throw error(key, value, "a string that is not empty");
  return std::string(trimmed(value.get<std::string>()));
}

std::optional<std::string> AfdSection::choice(const std::string& key,
                                              const std::vector<std::string>& choices) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  const auto found = std::ranges::find(choices, normalized(value), lowered);
  if (found == choices.end()) throw error(key, value, fmt::format("{}", fmt::join(choices, " or ")));
  return *found;
}

AfdSection AfdSection::section(const std::string& key) {
  Json value = take(key);
  return {value.is_null() ? Json::object() : std::move(value), path_ + "." + key};
}

std::vector<std::string> AfdSection::unread_keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : values_.items()) keys.push_back(key);
  return keys;
}

void AfdSection::refuse_unread_keys(const std::string& owner) const {
  if (values_.empty()) return;
  throw Error("{} has the unknown key {}; {} takes {}", path_, values_.begin().key(), owner,
              known_keys_.empty() ? "none" : fmt::format("{}", fmt::join(known_keys_, ", ")));
}

Json AfdSection::take(const std::string& key) {
  known_keys_.push_back(key);
  Json value = std::move(values_[key]);
  values_.erase(key);
  return value;
}

Error AfdSection::error(const std::string& key, const Json& value, const std::string& expectation) const {
  return Error("{}.{} is {:.100}, but it must be {}", path_, key, value.dump(), expectation);
}

}  // namespace cleave::compat
