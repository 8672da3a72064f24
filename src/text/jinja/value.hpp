#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cleave::jinja {

class Dict;
class Object;
class Value;

/// Wide enough for both the signed and the unsigned integers of JSON.
using Integer = __int128;
using Items = std::vector<Value>;

/// The Python types that a template can tell apart. The order matters to Value's `is_` functions.
enum class Kind {
  undefined,
  none,
  boolean,
  integer,
  floating,
  string,
  markup,  // What `safe` and `escape` return: a string that escapes any other added to it.
  list,
  tuple,
  range,
  dict_keys,
  dict_values,
  dict_items,
  generator,  // What `map` and `select` return: always true, without a length, and good for one pass.
  dict,
  object,
};

/// A Python value. The sandbox forbids changing strings, lists and dicts, so copies share them.
/// An `as_` function throws an Error for a value of another type.
class Value {
 public:
  Value() = default;
  template <std::integral Number>
  Value(Number number)
      : kind_(std::same_as<Number, bool> ? Kind::boolean : Kind::integer), integer_(number) {}
  Value(Integer number) : kind_(Kind::integer), integer_(number) {}
  Value(double number) : kind_(Kind::floating), floating_(number) {}
  Value(std::string text, Kind kind = Kind::string);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Items items, Kind kind = Kind::list);
  Value(Dict dict);
  Value(Object& object) : kind_(Kind::object), object_(&object) {}

  static Value none();
  /// Jinja's Undefined. `message` becomes the Error if the template computes with the value.
  static Value undefined(std::string message);
  static Value pair(Value first, Value second);

  Kind kind() const { return kind_; }
  std::string_view type_name() const;
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is_between(Kind::boolean, Kind::integer); }
  bool is_number() const { return is_between(Kind::boolean, Kind::floating); }
  bool is_string() const { return is_between(Kind::string, Kind::markup); }
  bool is_indexed() const { return is_between(Kind::list, Kind::range); }
  bool has_items() const { return is_between(Kind::list, Kind::generator); }
  bool is_true() const;
  bool is_same_as(const Value& other) const;

  Integer as_integer() const;
  /// The integer clamped to ±2^32, which exceeds any length and keeps sums of indices from overflowing.
  std::int64_t as_index() const;
  double as_number() const;
  const std::string& as_string() const;
  const Items& as_items() const;
  const Dict& as_dict() const;
  Object& as_object() const;
  /// Consumes and returns up to `count` of a generator's items.
  Items consume(std::size_t count) const;

  void require_defined() const;
  [[noreturn]] void refuse(std::string_view expected) const;

  /// Adds the memory that only this value owns to `live_bytes`, which drops again when that memory is freed.
  void charge_to(std::size_t& live_bytes) const;

 private:
  struct Payload;

  bool is_between(Kind first, Kind last) const { return kind_ >= first && kind_ <= last; }

  Kind kind_ = Kind::undefined;
  union {
    Integer integer_ = 0;
    double floating_;
    Object* object_;
  };
  std::shared_ptr<Payload> payload_;
};

/// Python's `==`.
bool operator==(const Value& left, const Value& right);

/// A Python dict, which keeps insertion order.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  static bool is_valid_key(const Value& key);

  const Value* find(const Value& key) const;
  Value get(const Value& key, const Value& fallback = {}) const;
  void set(const Value& key, Value value);

  std::size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  Items keys() const;
  Items values() const;
  Items pairs() const;

 private:
  /// An ordered map, since a template or a client could choose keys that collide in a hash table.
  struct KeyOrder {
    bool operator()(const Value& left, const Value& right) const;
  };

  std::vector<Entry> entries_;
  std::map<Value, std::size_t, KeyOrder> positions_;
};

}  // namespace cleave::jinja
