#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {

bool Dict::is_valid_key(const Value& key) {
  if (key.is(Kind::tuple)) return std::ranges::all_of(key.as_items(), is_valid_key);
  return !key.has_items() && !key.is(Kind::dict) && !key.is(Kind::object);
}

std::size_t Dict::Hash::operator()(const Value& key) const {
  if (key.is_string()) return std::hash<std::string>{}(key.as_string());
  if (key.is_number()) return std::hash<double>{}(key.as_number());
  std::size_t hash = 0;
  if (key.is(Kind::tuple)) {
    for (const Value& item : key.as_items()) hash = hash * 31 + (*this)(item);
  }
  return hash;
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
