#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace cleave::gguf {

/// In the format's own numbering.
enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

/// The size of a number or a boolean, and 0 for any other type, known or not.
int scalar_bytes(ValueType type);

/// A file's keys and values. Values stay as the header's bytes until they are asked for, so a rank pays
/// nothing for the vocabulary. Copies share those bytes.
class Metadata {
 public:
  /// Where a value lies in the header. A scalar is one element.
  struct Value {
    ValueType type;  // of the elements
    bool is_array;
    std::int64_t count;
    std::int64_t offset;
  };
  using Values = std::map<std::string, Value, std::less<>>;

  Metadata() = default;
  /// Every value must lie within `header`.
  Metadata(std::string file_name, std::string header, Values values);

  const std::string& file_name() const { return file_name_; }
  const Values& values() const { return values_; }
  bool has(std::string_view key) const { return values_.contains(key); }
  bool is_array(std::string_view key) const { return has(key) && at(key).is_array; }
  /// The length of an array, without decoding it.
  std::int64_t count(std::string_view key) const { return at(key).count; }

  /// T is bool, int, std::int64_t, float, double, std::string, or std::string_view, which lives as long as
  /// any copy of this object. An integer of any width is read as any number that holds it. Throws if the key
  /// is missing or of another type.
  template <typename T>
  T get(std::string_view key) const;
  /// An array of any of those types.
  template <typename T>
  std::vector<T> get_array(std::string_view key) const;

  /// Nothing if the key is missing. Another type is still an error.
  template <typename T>
  std::optional<T> find(std::string_view key) const {
    return has(key) ? std::optional(get<T>(key)) : std::nullopt;
  }
  template <typename T>
  T get_or(std::string_view key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }

  /// "<key> in <file> <complaint>".
  Error error(std::string_view key, std::string_view complaint) const;

 private:
  const Value& at(std::string_view key) const;
  /// Decodes the element at `offset`, and moves that past it.
  template <typename T>
  T next(std::string_view key, ValueType type, std::int64_t& offset) const;

  std::string file_name_;
  std::shared_ptr<const std::string> header_;
  Values values_;
};

/// A name from a file, made safe for a message: valid UTF-8, short, and on one line.
std::string printable(std::string_view name);

}  // namespace cleave::gguf
