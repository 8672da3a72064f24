#include "gguf/metadata.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstring>

#include "base/utf8.hpp"

namespace cleave::gguf {
namespace {

static_assert(std::endian::native == std::endian::little, "we read little-endian GGUF files");

template <typename Stored>
Stored load(const char* bytes) {
  Stored value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Nothing unless `type` is an integer, and the value fits.
std::optional<std::int64_t> load_integer(ValueType type, const char* bytes) {
  switch (type) {
    case ValueType::u8: return load<std::uint8_t>(bytes);
    case ValueType::i8: return load<std::int8_t>(bytes);
    case ValueType::u16: return load<std::uint16_t>(bytes);
    case ValueType::i16: return load<std::int16_t>(bytes);
    case ValueType::u32: return load<std::uint32_t>(bytes);
    case ValueType::i32: return load<std::int32_t>(bytes);
    case ValueType::i64: return load<std::int64_t>(bytes);
    case ValueType::u64:
      if (const auto value = load<std::int64_t>(bytes); value >= 0) return value;
      return std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

int scalar_bytes(ValueType type) {
  constexpr std::array kBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  const auto index = static_cast<std::size_t>(type);
  return index < kBytes.size() ? kBytes[index] : 0;
}

Metadata::Metadata(std::string file_name, std::string header, Values values)
    : file_name_(std::move(file_name)),
      header_(std::make_shared<const std::string>(std::move(header))),
      values_(std::move(values)) {}

template <typename T>
T Metadata::get(std::string_view key) const {
  const Value& value = at(key);
  if (value.is_array) throw error(key, "must be one value, not an array");
  std::int64_t offset = value.offset;
  return next<T>(key, value.type, offset);
}

template <typename T>
std::vector<T> Metadata::get_array(std::string_view key) const {
  const Value& value = at(key);
  if (!value.is_array) throw error(key, "must be an array");
  std::vector<T> elements;
  elements.reserve(value.count);
  std::int64_t offset = value.offset;
  for (std::int64_t i = 0; i < value.count; ++i) elements.push_back(next<T>(key, value.type, offset));
  return elements;
}

template <typename T>
T Metadata::next(std::string_view key, ValueType type, std::int64_t& offset) const {
  const char* bytes = header_->data() + offset;
  offset += scalar_bytes(type);
  if constexpr (std::same_as<T, bool>) {
    if (type != ValueType::boolean) throw error(key, "must be true or false");
    return *bytes != 0;
  } else if constexpr (std::integral<T>) {
    const std::optional<std::int64_t> integer = load_integer(type, bytes);
    if (!integer || !std::in_range<T>(*integer))
      throw error(key, fmt::format("must be an integer that fits {} bits", 8 * sizeof(T)));
    return static_cast<T>(*integer);
  } else if constexpr (std::floating_point<T>) {
    if (type == ValueType::f32) return load<float>(bytes);
    if (type == ValueType::f64) return static_cast<T>(load<double>(bytes));
    if (const auto integer = load_integer(type, bytes)) return static_cast<T>(*integer);
    throw error(key, "must be a number");
  } else {
    if (type != ValueType::string) throw error(key, "must be a string");
    const auto length = load<std::uint64_t>(bytes);
    offset += sizeof length + length;
    return T(bytes + sizeof length, length);
  }
}

const Metadata::Value& Metadata::at(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) throw Error("{} lacks the key {}", file_name_, printable(key));
  return found->second;
}

Error Metadata::error(std::string_view key, std::string_view complaint) const {
  return Error("{} in {} {}", printable(key), file_name_, complaint);
}

std::string printable(std::string_view name) {
  constexpr std::size_t kMaxBytes = 100;
  std::string text = replace_invalid_utf8(name.substr(0, kMaxBytes));
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' '; }, '?');
  return name.size() > kMaxBytes ? text + "..." : text;
}

#define CLEAVE_GGUF_VALUE(T)                        \
  template T Metadata::get(std::string_view) const; \
  template std::vector<T> Metadata::get_array(std::string_view) const;
CLEAVE_GGUF_VALUE(bool)
CLEAVE_GGUF_VALUE(int)
CLEAVE_GGUF_VALUE(std::int64_t)
CLEAVE_GGUF_VALUE(float)
CLEAVE_GGUF_VALUE(double)
CLEAVE_GGUF_VALUE(std::string)
CLEAVE_GGUF_VALUE(std::string_view)
#undef CLEAVE_GGUF_VALUE

}  // namespace cleave::gguf
