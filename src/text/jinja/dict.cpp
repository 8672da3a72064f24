#include <algorithm>
#include <cmath>
#include <compare>

#include "base/error.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {
namespace {

/// Groups the kinds whose keys can be equal: 1, 1.0 and true; a string and its Markup.
Kind key_group(const Value& key) {
  if (key.is_number()) return Kind::floating;
  return key.is_string() ? Kind::string : key.kind();
}

/// Compares exactly, so the order is transitive where integers round to one double. All NaNs are one key.
std::weak_ordering compare_numbers(const Value& left, const Value& right) {
  const double a = left.as_number();
  const double b = right.as_number();
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) <=> std::isnan(b);
  if (a != b) return a < b ? std::weak_ordering::less : std::weak_ordering::greater;
  if (!left.is_integral() && !right.is_integral()) return std::weak_ordering::equivalent;
  const auto exact = [&](const Value& key) {
    return key.is_integral() ? key.as_integer() : static_cast<Integer>(a);
  };
  return exact(left) <=> exact(right);
}

std::weak_ordering compare_keys(const Value& left, const Value& right) {
  if (key_group(left) != key_group(right)) return key_group(left) <=> key_group(right);
  if (left.is_string()) return left.as_string() <=> right.as_string();
  if (left.is_number()) return compare_numbers(left, right);
  if (!left.is(Kind::tuple)) return std::weak_ordering::equivalent;
  const Items& a = left.as_items();
  const Items& b = right.as_items();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(), compare_keys);
}

}  // namespace

bool Dict::is_valid_key(const Value& key) {
  if (key.is(Kind::tuple)) return std::ranges::all_of(key.as_items(), is_valid_key);
  return !key.has_items() && !key.is(Kind::dict) && !key.is(Kind::object);
}

bool Dict::KeyOrder::operator()(const Value& left, const Value& right) const {
  return std::is_lt(compare_keys(left, right));
}

const Value* Dict::find(const Value& key) const {
  if (!is_valid_key(key)) throw Error("a {} cannot be a key", key.type_name());
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

Value Dict::get(const Value& key, const Value& fallback) const {
  const Value* value = find(key);
  return value != nullptr ? *value : fallback;
}

void Dict::set(const Value& key, Value value) {
  if (!is_valid_key(key)) throw Error("a {} cannot be a key", key.type_name());
  const auto [found, is_new] = positions_.try_emplace(key, entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[found->second].second = std::move(value);
}

Items Dict::keys() const {
  Items keys;
  for (const auto& [key, value] : entries_) keys.push_back(key);
  return keys;
}

Items Dict::values() const {
  Items values;
  for (const auto& [key, value] : entries_) values.push_back(value);
  return values;
}

Items Dict::pairs() const {
  Items pairs;
  for (const auto& [key, value] : entries_) pairs.push_back(Value::pair(key, value));
  return pairs;
}

}  // namespace cleave::jinja
