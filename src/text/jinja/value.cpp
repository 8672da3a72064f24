#include "text/jinja/value.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/object.hpp"

namespace cleave::jinja {

struct Value::Payload {
  std::string text;
  Items items;
  std::unique_ptr<const Dict> dict;
  std::size_t consumed = 0;
  /// The size with shared values counted at every occurrence. It bounds the work to print or compare.
  std::size_t expanded_bytes = 0;
  int depth = 0;
  std::size_t* live_bytes = nullptr;

  ~Payload() {
    if (live_bytes != nullptr) *live_bytes -= own_bytes();
  }

  std::size_t own_bytes() const {
    constexpr std::size_t kEntryBytes = 5 * sizeof(Value);
    return sizeof(Payload) + text.capacity() + items.capacity() * sizeof(Value) +
           (dict ? dict->size() * kEntryBytes : 0);
  }

  template <typename Visitor>
  void for_each_child(const Visitor& visit) const {
    for (const Value& item : items) visit(item);
    if (!dict) return;
    for (const auto& [key, value] : *dict) {
      visit(key);
      visit(value);
    }
  }

  void measure() {
    expanded_bytes = text.size();
    for_each_child([this](const Value& child) {
      expanded_bytes += sizeof(Value);
      if (!child.payload_) return;
      expanded_bytes += child.payload_->expanded_bytes;
      depth = std::max(depth, child.payload_->depth + 1);
    });
    check_byte_count(expanded_bytes);
    if (depth > kMaxValueDepth) throw Error("a value nests more than {} levels deep", kMaxValueDepth);
  }
};

Value::Value(std::string text, Kind kind) : kind_(kind), payload_(std::make_shared<Payload>()) {
  payload_->text = std::move(text);
  payload_->measure();
}

Value::Value(Items items, Kind kind) : kind_(kind), payload_(std::make_shared<Payload>()) {
  check_item_count(items.size());
  payload_->items = std::move(items);
  payload_->measure();
}

Value::Value(Dict dict) : kind_(Kind::dict), payload_(std::make_shared<Payload>()) {
  payload_->dict = std::make_unique<const Dict>(std::move(dict));
  payload_->measure();
}

Value Value::none() {
  Value value;
  value.kind_ = Kind::none;
  return value;
}

Value Value::undefined(std::string message) { return {std::move(message), Kind::undefined}; }

Value Value::pair(Value first, Value second) {
  return {Items{std::move(first), std::move(second)}, Kind::tuple};
}

std::string_view Value::type_name() const {
  constexpr std::array kNames = {"Undefined", "None",        "bool",       "int",       "float",
                                 "str",       "Markup",      "list",       "tuple",     "range",
                                 "dict_keys", "dict_values", "dict_items", "generator", "dict"};
  return is(Kind::object) ? object_->type_name() : kNames.at(static_cast<std::size_t>(kind_));
}

bool Value::is_true() const {
  if (is(Kind::generator) || is(Kind::object)) return true;
  if (is_number()) return as_number() != 0;
  if (is_string()) return !as_string().empty();
  if (has_items()) return !as_items().empty();
  return is(Kind::dict) && as_dict().size() > 0;
}

bool Value::is_same_as(const Value& other) const {
  if (kind_ != other.kind_ || payload_ != other.payload_) return false;
  if (is(Kind::floating)) return floating_ == other.floating_;
  return is(Kind::object) ? object_ == other.object_ : integer_ == other.integer_;
}

Integer Value::as_integer() const {
  if (!is_integral()) refuse("an integer");
  return integer_;
}

std::int64_t Value::as_index() const {
  constexpr Integer kMaxIndex = Integer{1} << 32;
  return static_cast<std::int64_t>(std::clamp(as_integer(), -kMaxIndex, kMaxIndex));
}

double Value::as_number() const {
  if (!is_number()) refuse("a number");
  return is(Kind::floating) ? floating_ : static_cast<double>(integer_);
}

const std::string& Value::as_string() const {
  if (!is_string()) refuse("a string");
  return payload_->text;
}

const Items& Value::as_items() const {
  if (!has_items()) refuse("a list");
  return payload_->items;
}

const Dict& Value::as_dict() const {
  if (!is(Kind::dict)) refuse("a dict");
  return *payload_->dict;
}

Object& Value::as_object() const {
  if (!is(Kind::object)) refuse("a macro, a function or a namespace");
  return *object_;
}

Items Value::consume(std::size_t count) const {
  expect(is(Kind::generator), "a generator");
  const auto first = payload_->items.begin() + payload_->consumed;
  count = std::min(count, payload_->items.size() - payload_->consumed);
  payload_->consumed += count;
  return {first, first + count};
}

void Value::require_defined() const {
  if (is(Kind::undefined)) throw Error("{}", payload_ ? payload_->text : "a value is undefined");
}

void Value::refuse(std::string_view expected) const {
  require_defined();
  throw Error("expected {}, but got {}", expected, type_name());
}

void Value::charge_to(std::size_t& live_bytes) const {
  // A shared payload was charged when it was created, or belongs to the template or the caller.
  if (payload_.use_count() != 1 || payload_->live_bytes != nullptr) return;
  payload_->live_bytes = &live_bytes;
  live_bytes += payload_->own_bytes();
  payload_->for_each_child([&](const Value& child) { child.charge_to(live_bytes); });
}

bool operator==(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_number() == right.as_number();
  if (left.is_string() && right.is_string()) return left.as_string() == right.as_string();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::undefined) || left.is_same_as(right)) return true;
  if (left.is(Kind::dict)) {
    const auto is_in_right = [&](const Dict::Entry& entry) {
      const Value* value = right.as_dict().find(entry.first);
      return value != nullptr && *value == entry.second;
    };
    return left.as_dict().size() == right.as_dict().size() &&
           std::ranges::all_of(left.as_dict(), is_in_right);
  }
  return left.has_items() && !left.is(Kind::generator) && left.as_items() == right.as_items();
}

}  // namespace cleave::jinja
